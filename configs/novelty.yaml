# DCZero on Novelty, where a taste that was just pleased grows less likely. Memory pays.
steps: 192000
env:
  dynamics: novelty
  horizon: 300
  alpha: 0.99
agent:
  discount: 0.97
