# DCZero on Attraction, sized for one GPU or TPU: wider networks, and many episodes at a time.
# For another agent, copy its settings from attraction.yaml.
seeds: 8
steps: 3072000
env:
  dynamics: attraction
network:
  width: 64
ensemble:
  size: 5
  batch_size: 64
search:
  simulations: 12
actor:
  episodes: 256
learner:
  replay_episodes: 1024
  batch_size: 1024
  td_lambda: 0.99
  value_weight: 300
  consistency_weight: 100
optimizer:
  decay_steps: 3072000
evaluation:
  every: 384000
  episodes: 256
