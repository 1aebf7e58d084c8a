# The regret of tabular learners: dczero regret regret --out runs/regret
env:
  model: engagement # a file, a shipped model, or a generator such as random or termdp
episodes: 10000
seeds: 20
agents: [tractable_ldc_ucb, ucbvi, greedy]
