"""From a log of actions and responses to a fit and its simulator, and on to estimates and advice."""
