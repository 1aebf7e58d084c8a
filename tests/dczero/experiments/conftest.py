import pytest

from envs import machine


@pytest.fixture(autouse=True)
def as_on_a_cpu(monkeypatch):
    """Many tests here put something in the place of a cell's own training, which a batch would pass by."""
    monkeypatch.setattr(machine, "has_accelerator", lambda: False)
