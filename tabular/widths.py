"""How optimistic a learner is: the two bonuses, the local radius and the size of the confidence set."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from envs.temperature import effective_horizon
from tabular.learner import Known
from tabular.pytree import pytree, static
from tabular.tables import single

DELTA = 0.05
_WIDEST = 1e15  # its square is finite in float32


@pytree
class Widths:
    """The numerators of the paper's formulas, which `scaled_widths` or `theory_widths` fill in."""

    reward: Array  # []
    transition: Array  # []
    radius: Array  # [K + 1], by the number of episodes seen
    radius_offset: Array  # []
    beta: Array  # [K + 1], β of Eq. 5
    regularisation: Array  # [], λ
    horizon: int = static()

    def reward_bonus(self, visits: Array) -> Array:
        """b^r of Appendix C; 1 for what was never tried, whatever the scale."""
        return jnp.where(visits > 0, jnp.minimum(self.reward / jnp.sqrt(jnp.maximum(visits, 1)), 1), 1)

    def transition_bonus(self, visits: Array) -> Array:
        """b^p of Appendix C."""
        return jnp.minimum(self.transition / jnp.sqrt(jnp.maximum(visits, 1)), 2 * self.horizon)

    def feature_radius(self, visits: Array, seen: Array) -> Array:
        """The radius of Lemma 5.2 after `seen` episodes."""
        return self.radius[seen] / jnp.sqrt(visits + self.radius_offset)


def scaled_widths(
    known: Known,
    episodes: int,
    reward_scale: float = 0.05,
    transition_scale: float = 0.001,
    radius_scale: float = 0.5,
    regularisation: float = 0.1,
    delta: float = DELTA,
) -> Widths:
    """The paper's shapes with smaller constants. A tuning: these widths carry no guarantee."""
    _, states, actions, contexts = known.shape
    root_log = math.sqrt(math.log(8 * states * actions * (contexts - 1) * known.horizon * episodes / delta))
    beta = np.full(episodes + 1, radius_scale * root_log)
    return Widths(
        reward=single(reward_scale * root_log),
        transition=single(transition_scale * known.horizon * math.sqrt(4 * states) * root_log),
        radius=single(np.minimum(beta / float(known.temperature), _WIDEST)),
        radius_offset=single(4 * regularisation),
        beta=single(beta),
        regularisation=single(regularisation),
        horizon=known.horizon,
    )


def feature_norm(known: Known) -> float:
    """L, the largest norm of the features in the box, f₀ included. Kept above 0, since λ divides by it."""
    bounds = np.concatenate([np.ravel(known.feature_bound), known.initial_bound], dtype=np.float64)
    return max(float(np.linalg.norm(bounds)), 1e-6)


def theory_widths(known: Known, episodes: int, kappa: float, delta: float = DELTA) -> Widths:
    """The constants under which Theorems 4.1 and 5.7 hold, as the appendix states them."""
    _, states, actions, contexts = known.shape
    features, horizon = contexts - 1, known.horizon
    memory = effective_horizon(float(known.alpha), horizon)
    norm = feature_norm(known)
    regularisation = horizon * features**2.5 * states * actions / norm

    # β of Eq. 12 and γ of Proposition G.10, at the δ / 4 of Lemmas C.1 and D.1.
    pairs = contexts * states * actions
    logs = np.log1p(np.arange(1, episodes + 2) / (pairs * regularisation)) + 2 * math.log(2 / (delta / 4))
    beta = features**1.5 * pairs * horizon / math.sqrt(regularisation) * logs
    beta += math.sqrt(regularisation / (4 * features)) + math.sqrt(regularisation) * norm
    gamma = (2 + 2 * norm + math.sqrt(2 * (1 + norm))) * beta
    gamma += math.sqrt(2 * (1 + norm) * horizon * features / regularisation) * beta**2

    return dataclasses.replace(
        scaled_widths(known, episodes, 1, 1, regularisation=regularisation, delta=delta),
        radius=single(np.minimum(2 * gamma * math.sqrt(kappa * memory), _WIDEST)),  # Lemma G.13
        radius_offset=single(4 * regularisation * memory),
        beta=single(np.minimum(beta, _WIDEST)),
    )
