# Chosen by `dczero tune` from 8 trials for each agent: trial 7 of dczero, trial 5 of muzero, trial 3 of hist_muzero, trial 4 of gru_muzero, trial 4 of ppo.
seeds:
- 0
steps: 96000
start_from: null
env:
  dynamics: attraction
  model: null
  factory: null
  horizon: 300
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
  pessimism: 1.0
agent:
  name: dczero
  recipe: paper
  discount: 0.9457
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
  learning_rate: 0.0269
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
  td_lambda: 0.917
  cancel_luck: true
  reanalyse: 0.0
  reward_weight: 2.31
  value_weight: 6.56
  policy_weight: 0.1
  consistency_weight: 7.32
  context_weight: 1.0
optimizer:
  learning_rate: 0.00221
  decay_steps: 96000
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
  muzero:
    agent:
      discount: 0.894
    ensemble:
      learning_rate: 0.01
    learner:
      td_lambda: 0.9416
      reward_weight: 2.52
      value_weight: 326.0
      consistency_weight: 2.15
      context_weight: 18.8
    optimizer:
      learning_rate: 0.00852
  hist_muzero:
    agent:
      discount: 0.99805
    ensemble:
      learning_rate: 0.01
    learner:
      td_lambda: 0.9288
      reward_weight: 29.8
      value_weight: 25.1
      consistency_weight: 27.3
      context_weight: 0.479
    optimizer:
      learning_rate: 0.000963
  gru_muzero:
    agent:
      discount: 0.875
    ensemble:
      learning_rate: 0.01
    learner:
      td_lambda: 0.9898
      reward_weight: 140.0
      value_weight: 3.76
      consistency_weight: 283.0
      context_weight: 0.111
    optimizer:
      learning_rate: 0.000548
  ppo:
    agent:
      options:
        clip: 0.0971
        context_weight: 5.25
        discount: 0.65
        entropy_weight: 0.00276
        gae_lambda: 0.695
        learning_rate: 0.000892
        value_weight: 1.64
      discount: 0.9
    ensemble:
      learning_rate: 0.01
    learner:
      td_lambda: 0.95
      reward_weight: 100.0
      value_weight: 30.0
      consistency_weight: 1.0
    optimizer:
      learning_rate: 0.003
