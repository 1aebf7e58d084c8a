"""DCZero and the MuZero baselines. `agent.py` is their one loop, and each has a short file for its model."""
