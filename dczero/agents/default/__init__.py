"""The agent of the `default` config. docs/algorithm.md states its algorithm."""
