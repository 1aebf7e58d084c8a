"""A first guess at how long a cell takes."""

from dczero.experiments.training.plans import Plan

# On one core of a 2.0 GHz Xeon: seconds to compile, and microseconds to play a step and to learn from it.
_COMPILING = 25
_COSTS = {
    "muzero": (85, 250),
    "hist_muzero": (95, 380),
    "gru_muzero": (120, 550),
    "hybrid": (300, 470),
    "ppo": (25, 80),
}
_DCZERO, _FORECAST = (280, 350), (100, 2000)


def expected_seconds(plan: Plan) -> float:
    config = plan.config
    playing, learning = _FORECAST if config.agent.forecasts else _COSTS.get(config.agent.name, _DCZERO)
    episodes = (config.steps // config.evaluation.every + 1) * config.evaluation.episodes + plan.test_episodes
    # The tabular models have a few steps.
    evaluated = episodes * (config.env.horizon or 5)
    return _COMPILING + len(config.seeds) * (config.steps * (playing + learning) + evaluated * playing) / 1e6
