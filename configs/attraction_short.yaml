# What `dczero tune` chose for each agent on Attraction at α = 0.5.
# The search is in docs/results/tuning/attraction_short.
steps: 96000
env: {dynamics: attraction, horizon: 300, alpha: 0.5}
per_agent:
  dczero:
    agent: {discount: 0.9457}
    ensemble: {learning_rate: 0.0269}
    learner: {consistency_weight: 7.32, reward_weight: 2.31, td_lambda: 0.917, value_weight: 6.56}
    optimizer: {learning_rate: 0.00221}
  muzero:
    agent: {discount: 0.894}
    learner: {consistency_weight: 2.15, reward_weight: 2.52, td_lambda: 0.9416, value_weight: 326, context_weight: 18.8}
    optimizer: {learning_rate: 0.00852}
  hist_muzero:
    agent: {discount: 0.99805}
    learner: {consistency_weight: 27.3, reward_weight: 29.8, td_lambda: 0.9288, value_weight: 25.1, context_weight: 0.479}
    optimizer: {learning_rate: 0.000963}
  gru_muzero:
    agent: {discount: 0.875}
    learner: {consistency_weight: 283, reward_weight: 140, td_lambda: 0.9898, value_weight: 3.76, context_weight: 0.111}
    optimizer: {learning_rate: 0.000548}
  hybrid:  # picked by hand
    agent: {discount: 0.9}
    learner: {consistency_weight: 10, reward_weight: 100}
  ppo:
    agent.options:
      clip: 0.064
      context_weight: 2.52
      discount: 0.99449
      entropy_weight: 0.0061
      gae_lambda: 0.862
      learning_rate: 0.00161
      value_weight: 0.236
