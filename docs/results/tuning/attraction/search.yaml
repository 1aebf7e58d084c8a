# A search behind Figure 2. The settings below are those of each agent's trial 0.
steps: 96000
tune: {finalists: 2, rerun_seeds: 2, episodes: 128, random_trials: 4, parallel: 1}
env: {dynamics: attraction, horizon: 300, alpha: 0.99}
agent: {name: [dczero, muzero, hist_muzero, gru_muzero, ppo]}
learner: {td_lambda: 0.99, value_weight: 300, reward_weight: 100}
per_agent:
  dczero:
    learner: {reward_weight: 10, consistency_weight: 100}
  muzero:
    agent: {discount: 0.9}
    learner: {td_lambda: 0.95, reward_weight: 10, value_weight: 30, consistency_weight: 100, context_weight: 0}
  hist_muzero:
    agent: {discount: 0.99}
    learner: {consistency_weight: 10}
