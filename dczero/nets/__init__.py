"""What the agents' networks are made of: memories, layers, scans and the scorer of a slate."""
