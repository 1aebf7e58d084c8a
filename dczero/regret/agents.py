"""From a config to the learners that it names, and to the evaluator that judges them."""

import tabular
from dczero.config.regret import Agent, RegretConfig
from dczero.regret.sizing import evaluates_exactly, learners_grid
from envs.tabular_model import TabularModel
from tabular.evaluation import Evaluator
from tabular.tables import single
from tabular.widths import Widths


def build_learner(agent: Agent, config: RegretConfig, model: TabularModel) -> tabular.Learner:
    known = tabular.Known.of(model, config.stationary)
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


def _widths(agent: Agent, config: RegretConfig, model: TabularModel, known: tabular.Known) -> Widths:
    reward_scale = config.ucbvi_reward_scale if agent.startswith("ucbvi") else config.reward_scale
    scales = reward_scale, config.transition_scale, config.radius_scale
    if agent in ("greedy", "epsilon_greedy"):
        scales = 0, 0, 0
    elif config.constants == "theory":
        return tabular.theory_widths(known, config.episodes, tabular.kappa(model), config.delta)
    return tabular.scaled_widths(known, config.episodes, *scales, config.regularisation, config.delta)
