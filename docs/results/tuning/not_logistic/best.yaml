# Chosen by `dczero tune` from 8 trials for each agent: trial 2 of dczero, trial 5 of gru_muzero.
seeds:
- 0
steps: 38400
start_from: null
env:
  dynamics: null
  model: null
  factory: suite:not_logistic
  horizon: null
  alpha: null
  temperature: null
  actions: null
  contexts: null
  fresh_slate: false
  leave_rate: 0.0
  states: null
  per_step: null
  feature_scale: null
  seed: 0
  ratings: null
  columns: null
  rank: 20
  min_ratings: 20
  fit: null
  reward: null
  cost: null
  pessimism: 1.0
agent:
  name: dczero
  recipe: paper
  discount: 0.9807
  optimism: 1.0
  learn_alpha: false
  alpha: null
  sigma: estimate
  history: 30
  history_network: transformer
  history_layers: 1
  fixed_slate: false
network:
  width: 32
  heads: 4
ensemble:
  size: 3
  width: 16
  layers: 1
  batch_size: 8
  replay_ratio: 12.0
  learning_rate: 0.00449
forecast:
  traces: 4
  repeats: true
  imagine: true
  counts: true
  rescale: true
  replay_megabytes: 16.0
search:
  simulations: 8
  max_depth: 4
  considered_actions: 16
  every_action: false
  value_scale: 2.0
actor:
  episodes: 16
  epsilon: 0.1
learner:
  replay_episodes: 128
  replay_ratio: 2.0
  batch_size: 128
  unroll: 2
  td_lambda: 0.9594
  cancel_luck: true
  reanalyse: 0.0
  reward_weight: 41.5
  value_weight: 3.64
  policy_weight: 0.1
  consistency_weight: 1.27
  context_weight: 1.0
optimizer:
  learning_rate: 0.00911
  decay_steps: 38400
  final_share: 0.1
  weight_decay: 0.0001
  max_grad_norm: 5.0
evaluation:
  every: 24000
  episodes: 64
checkpoint:
  every_seconds: 30.0
  keep: 2
compiler:
  quick: false
per_agent:
  dczero: {}
  gru_muzero:
    agent:
      discount: 0.9386
    ensemble:
      learning_rate: 0.01
    learner:
      td_lambda: 0.9867
      reward_weight: 76.9
      value_weight: 69.6
      consistency_weight: 2.33
      context_weight: 0.244
    optimizer:
      learning_rate: 0.0034
