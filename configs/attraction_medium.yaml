# What `dczero tune` chose for each agent on Attraction at α = 0.9.
# The search is in docs/results/tuning/attraction_medium.
steps: 96000
env: {dynamics: attraction, horizon: 300, alpha: 0.9}
per_agent:
  dczero:
    agent: {discount: 0.9663}
    ensemble: {learning_rate: 0.00797}
    learner: {consistency_weight: 0.584, reward_weight: 27.4, td_lambda: 0.99486, value_weight: 460}
    optimizer: {learning_rate: 0.00225}
  muzero:
    agent: {discount: 0.719}
    learner: {consistency_weight: 175, reward_weight: 2.09, td_lambda: 0.99148, value_weight: 33, context_weight: 1}
    optimizer: {learning_rate: 0.00764}
  hist_muzero:
    agent: {discount: 0.99677}
    learner: {consistency_weight: 160, reward_weight: 6.13, td_lambda: 0.9037, value_weight: 10.6, context_weight: 0.224}
    optimizer: {learning_rate: 0.000992}
  gru_muzero:
    agent: {discount: 0.875}
    learner: {consistency_weight: 283, reward_weight: 140, td_lambda: 0.9898, value_weight: 3.76, context_weight: 0.111}
    optimizer: {learning_rate: 0.000548}
  hybrid:  # picked by hand
    agent: {discount: 0.97}
    learner: {consistency_weight: 10, reward_weight: 100, td_lambda: 0.99, value_weight: 300}
  ppo:
    agent.options:
      clip: 0.493
      context_weight: 0.59
      discount: 0.823
      entropy_weight: 0.0279
      gae_lambda: 0.884
      learning_rate: 0.0188
      value_weight: 2.25
