"""From ratings, wherever and however they are stored, to embeddings. Nothing here imports JAX."""
