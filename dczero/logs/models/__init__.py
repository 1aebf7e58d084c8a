"""Models of how responses, which are the contexts, depend on the past."""
