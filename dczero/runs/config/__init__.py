"""What a config may hold, and how files and overrides become one. Nothing here imports JAX."""
