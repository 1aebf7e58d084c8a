# Runs every part once, on short episodes. Too small to give a result.
steps: 1280
env:
  horizon: 20
network: {width: 8, heads: 2}
ensemble: {size: 2, width: 8}
search: {simulations: 6, max_depth: 2}
actor: {episodes: 16}
learner: {replay_episodes: 32, batch_size: 32, unroll: 1}
evaluation: {every: 640, episodes: 64}
compiler: {quick: true}
