"""Trainers from configs, and the time of a call."""

import time
from collections.abc import Callable
from typing import Any

import jax

from dczero.core.trainer import Trainer
from dczero.runs.building import build_trainer
from dczero.runs.config.loading import load_config
from dczero.runs.config.train import TrainConfig
from dczero.runs.env_building import build_env
from dczero.runs.env_source import load_source


def new_trainer(name: str, *overrides: str) -> Trainer:
    config = load_config(TrainConfig, name, overrides)
    return build_trainer(config, build_env(config.env, load_source(config.env)), None, learns=True)


def seconds_of(call: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - started
