# A search behind Figure 2. The settings below are those of each agent's trial 0.
steps: 96000
tune: {finalists: 2, rerun_seeds: 2, episodes: 128, random_trials: 4, parallel: 1}
env: {dynamics: attraction, horizon: 300, alpha: 0.99}
agent: {name: hist_muzero, history_network: mlp, discount: 0.99}
learner: {td_lambda: 0.99, value_weight: 300, reward_weight: 100, consistency_weight: 10}
