"""The growth that the paper's two theorems allow, without the constants and logarithms that their Õ hides."""

import math

from envs.tabular_model import TabularModel
from tabular.learner import Known
from tabular.saturation import kappa
from tabular.widths import feature_norm


def regret_bounds(model: TabularModel, episodes: int) -> tuple[float, float]:
    """Theorem 4.1's √(H⁶ M^4.5 S² A² L² κ K), and Theorem 5.7's, which is H M L times that."""
    horizon, features, norm = model.horizon, model.num_contexts - 1, feature_norm(Known.of(model))
    first = horizon**3 * features**2.25 * model.num_states * model.num_actions * norm
    first *= math.sqrt(kappa(model) * episodes)
    return first, first * horizon * features * norm
