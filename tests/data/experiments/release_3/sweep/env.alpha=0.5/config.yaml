seeds:
- 0
- 1
steps: 32
start_from: null
env:
  dynamics: null
  model: engagement
  factory: null
  options: {}
  horizon: 2
  alpha: 0.5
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
  limit: null
  pessimism: 1.0
agent:
  name: ppo
  recipe: paper
  options:
    width: 4
  discount: 0.997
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
  batch_size: 64
  replay_ratio: 12.0
  learning_rate: 0.01
forecast:
  traces: 4
  repeats: true
  imagine: true
  counts: true
  rescale: true
  lanes: 1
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
  count_padding: false
learner:
  replay_episodes: 4096
  replay_ratio: 4.0
  batch_size: 128
  unroll: 2
  td_lambda: 0.7
  cancel_luck: true
  reanalyse: 0.0
  reward_weight: 10.0
  value_weight: 30.0
  policy_weight: 0.1
  consistency_weight: 1.0
  context_weight: 1.0
optimizer:
  learning_rate: 0.003
  decay_steps: 49152
  final_share: 0.1
  weight_decay: 0.0001
  max_grad_norm: 5.0
evaluation:
  every: 6144
  episodes: 16
checkpoint:
  every_seconds: 30.0
  keep: 2
compiler:
  quick: false
