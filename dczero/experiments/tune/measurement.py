"""Trains one set of settings in this process, and scores it on test episodes that no report uses."""

import math
import re
import time
from pathlib import Path
from typing import Any

import numpy as np

from dczero.config.train import TrainConfig
from dczero.experiments.tune.folder import Outcome
from dczero.experiments.tune.plans import SearchPlan
from dczero.intervals import contrast
from dczero.runs.folder import Damaged, InUse
from dczero.runs.terminal import Diverged, Stopped


def measure(plan: SearchPlan, settings: dict[str, Any], rerun: bool, folder: Path) -> Outcome:
    """What the settings cause is an outcome. What the machine or the folder causes is raised."""
    started, seeds = time.process_time(), plan.seeds(rerun)
    try:
        # A run's own evaluations play the episodes of reported curves, and choose nothing here.
        unwatched = {"seeds": list(seeds), "evaluation.every": 2**31 - 1, "evaluation.episodes": 1}
        returns = trained_returns(
            folder, plan.with_settings(settings | unwatched), plan.tune.episodes, seeds[0]
        )
        if not np.isfinite(returns).all():
            raise Diverged("the return is not finite")
    except (Stopped, InUse, Damaged, OSError, MemoryError):
        raise
    except Exception as error:
        # JAX has an error of its own for this, and a check of the user's code may have wrapped it.
        if re.search("RESOURCE_EXHAUSTED|[Oo]ut of memory", str(error)):
            raise OSError(
                "the device ran out of memory; free some, and run the same command again"
            ) from error
        # What follows the semicolon is advice for `dczero train`.
        reason = str(error).partition(";" if isinstance(error, Diverged) else "\n")[0] or type(error).__name__
        return Outcome(
            settings=settings, error=reason[:500], cpu_seconds=round(time.process_time() - started, 1)
        )
    score = contrast([returns])
    return Outcome(
        settings=settings,
        score=score.mean,
        half_width=None if math.isnan(score.half_width) else score.half_width,
        seed_scores=dict(zip(seeds, returns.mean(1).tolist(), strict=True)),
        cpu_seconds=round(time.process_time() - started, 1),
    )


def trained_returns(folder: Path, config: TrainConfig, episodes: int, episode_seed: int) -> np.ndarray:
    """[seeds, episodes]. A run that was cut short goes on from its checkpoint."""
    from dczero.runs.trained import train_in

    agent, _ = train_in(folder, config).episode_returns(episodes, episode_seed)
    return np.array(list(agent.values()), np.float64)
