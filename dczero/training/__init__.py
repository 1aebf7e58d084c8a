"""The one training loop of all agents: pure functions of a state, with no files or clocks."""
