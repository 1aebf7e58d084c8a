"""The agent's protocol, and how any agent plays and trains, in JAX or in simulators on the host."""
