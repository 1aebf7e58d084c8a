"""`dczero regret`: tabular learners on one model."""
