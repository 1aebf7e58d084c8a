# A search behind Figure 2's sixth verdict. Each agent's trial 0 has the defaults.
steps: 38400
tune: {finalists: 2, rerun_seeds: 2, episodes: 512, random_trials: 4, parallel: 1}
env: {factory: "suite:two_memories"}
agent: {name: [dczero, gru_muzero]}
optimizer: {decay_steps: 38400}
