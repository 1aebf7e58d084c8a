# DCZero on Novelty, where a taste that was just pleased grows less likely. Memory pays.
steps: 96000
env:
  dynamics: novelty
  horizon: 300
  alpha: 0.99
agent:
  discount: 0.97
optimizer:
  decay_steps: 96000
evaluation:
  every: 24000
