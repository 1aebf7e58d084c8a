# What `dczero tune` chose for each agent on Novelty at α = 0.99.
# The search is in docs/results/tuning/novelty.
steps: 96000
env: {dynamics: novelty, horizon: 300, alpha: 0.99}
per_agent:
  dczero:
    agent: {discount: 0.99677}
    ensemble: {learning_rate: 0.0388}
    learner: {consistency_weight: 0.311, reward_weight: 6.13, td_lambda: 0.9037, value_weight: 10.6}
    optimizer: {learning_rate: 0.000992}
  muzero:
    agent: {discount: 0.9}
    learner: {consistency_weight: 1, reward_weight: 100, td_lambda: 0.95, value_weight: 30, context_weight: 1}
    optimizer: {learning_rate: 0.003}
  hist_muzero:
    agent: {discount: 0.9}
    learner: {consistency_weight: 0.1, reward_weight: 100, td_lambda: 0.95, value_weight: 30, context_weight: 1}
    optimizer: {learning_rate: 0.003}
  gru_muzero:
    agent: {discount: 0.97}
    learner: {consistency_weight: 1, reward_weight: 100, td_lambda: 0.95, value_weight: 300, context_weight: 1}
    optimizer: {learning_rate: 0.003}
  hybrid:  # picked by hand
    agent: {discount: 0.97}
    learner: {consistency_weight: 10, reward_weight: 100}
  ppo:
    agent.options:
      clip: 0.0539
      context_weight: 0.485
      discount: 0.99424
      entropy_weight: 0.00107
      gae_lambda: 0.9712
      learning_rate: 0.00989
      value_weight: 0.886
