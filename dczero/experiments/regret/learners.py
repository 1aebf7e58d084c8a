"""From a config to the learners that it names, and to the evaluator that judges them."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

import tabular
from dczero.experiments.regret.config import RegretConfig, evaluates_exactly, learners_grid
from envs.errors import InputError
from envs.tabular_model import TabularModel
from envs.user_code import UserCode, users_code
from tabular.evaluation import Evaluator
from tabular.plain_learner import PlainLearner
from tabular.regret import Regret
from tabular.tables import single
from tabular.widths import Widths


def build_learner(agent: str | UserCode, config: RegretConfig, model: TabularModel) -> tabular.Learner:
    known = tabular.Known.of(model, config.stationary)
    if isinstance(agent, UserCode):
        return _users_learner(agent, known)
    if agent == "random":
        return tabular.RandomLearner(known)
    widths = _widths(agent, config, model, known)
    if agent in ("ucbvi", "ucbvi_augmented"):
        return tabular.Ucbvi(known, widths, "none" if agent == "ucbvi" else config.augmentation)
    replans = config.planner == "exact" if config.replan is None else config.replan == "episode"
    if agent == "ldc_ucb":
        return tabular.LdcUcb(known, widths, replans)
    epsilon = single(config.epsilon if agent == "epsilon_greedy" else 0)
    return tabular.TractableLdcUcb(known, widths, epsilon, learners_grid(config, model), replans)


def build_evaluator(config: RegretConfig, model: TabularModel) -> Evaluator:
    if evaluates_exactly(config, model):
        return tabular.ExactEvaluator.of(model)
    return tabular.MonteCarloEvaluator.of(model, config.evaluation_cells)


def run_learner(
    learner: tabular.Learner, config: RegretConfig, evaluator: Evaluator, report: Callable[[int, Any], None]
) -> Regret:
    with users_code() if isinstance(learner, PlainLearner) else contextlib.nullcontext():
        regret = tabular.measure_regret(learner, evaluator, config.episodes, config.seeds, report)
    if not np.isfinite(regret).all():
        raise InputError("the regret is not finite in float32; scale the rewards or features down")
    return regret


def _users_learner(code: UserCode, known: tabular.Known) -> PlainLearner:
    make = code.load()
    with users_code(f"agents: {code.name}(known)"):
        learner = make(known)
        if not isinstance(learner, tabular.Learner):
            raise InputError(f"agents: {code.name} in {code.path} must be a subclass of tabular.Learner")
        return PlainLearner(learner)


def _widths(agent: str, config: RegretConfig, model: TabularModel, known: tabular.Known) -> Widths:
    reward_scale = config.ucbvi_reward_scale if agent.startswith("ucbvi") else config.reward_scale
    scales = reward_scale, config.transition_scale, config.radius_scale
    if agent in ("greedy", "epsilon_greedy"):
        scales = 0, 0, 0
    elif config.constants == "theory":
        return tabular.theory_widths(known, config.episodes, tabular.kappa(model), config.delta)
    return tabular.scaled_widths(known, config.episodes, *scales, config.regularisation, config.delta)
