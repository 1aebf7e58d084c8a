# What `dczero tune` chose for each agent on Attraction at α = 0.99.
# The search is in docs/results/tuning/attraction.
steps: 96000
env: {dynamics: attraction, horizon: 300, alpha: 0.99}
per_agent:
  dczero:
    agent: {discount: 0.997}
    ensemble: {learning_rate: 0.01}
    learner: {consistency_weight: 100, reward_weight: 10, td_lambda: 0.99, value_weight: 300}
    optimizer: {learning_rate: 0.003}
  muzero:
    agent: {discount: 0.9}
    learner: {consistency_weight: 100, reward_weight: 10, td_lambda: 0.95, value_weight: 30, context_weight: 0}
    optimizer: {learning_rate: 0.003}
  hist_muzero:
    agent: {discount: 0.875}
    learner: {consistency_weight: 283, reward_weight: 140, td_lambda: 0.9898, value_weight: 3.76, context_weight: 0.111}
    optimizer: {learning_rate: 0.000548}
  gru_muzero:
    agent: {discount: 0.875}
    learner: {consistency_weight: 283, reward_weight: 140, td_lambda: 0.9898, value_weight: 3.76, context_weight: 0.111}
    optimizer: {learning_rate: 0.000548}
  hybrid:  # picked by hand
    learner: {consistency_weight: 10, reward_weight: 100, td_lambda: 0.99, value_weight: 300}
  ppo:
    agent.options:
      clip: 0.111
      context_weight: 0.414
      discount: 0.99893
      entropy_weight: 0.0813
      gae_lambda: 0.9704
      learning_rate: 0.0292
      value_weight: 0.402
