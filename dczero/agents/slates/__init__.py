"""`default` where an environment asks for slates, and SlateQ on the same model."""
