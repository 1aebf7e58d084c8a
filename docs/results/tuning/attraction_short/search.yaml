# A search behind Figure 2. The settings below are those of each agent's trial 0.
steps: 96000
tune: {finalists: 2, rerun_seeds: 2, episodes: 128, random_trials: 4, parallel: 1}
env: {dynamics: attraction, horizon: 300, alpha: 0.5}
agent: {name: [dczero, muzero, hist_muzero, gru_muzero, ppo], discount: 0.9}
learner: {reward_weight: 100}
per_agent:
  dczero:
    learner: {reward_weight: 10, consistency_weight: 100}
