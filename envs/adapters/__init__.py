"""Environments that other libraries define."""
