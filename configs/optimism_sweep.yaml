# For `dczero sweep`: does the width of DCZero's box matter, with a short memory and a long one?
seeds: 3
steps: 96000
env:
  dynamics: attraction
learner:
  td_lambda: 0.99
  value_weight: 300
  consistency_weight: 100
sweep:
  env.alpha: [0.5, 0.99]
  agent.optimism: [0, 1, 3]
