# DCZero on a small tabular model. Name another with env.model=NAME or env.model=FILE.
steps: 49152
env:
  model: engagement
actor:
  episodes: 128
ensemble:
  batch_size: 64
learner:
  replay_episodes: 4096
  replay_ratio: 4
  td_lambda: 0.7
optimizer:
  decay_steps: 49152
evaluation:
  every: 6144
  episodes: 1024
per_agent:
  muzero:
    # With no optimism to explore by, a search that trusts its Q settles for a reward at hand.
    search: {value_scale: 0.1}
