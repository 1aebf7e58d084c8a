"""What a trained agent believed in some episodes, beside the truth. All is in the units of the logits."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.agents.ensemble import Box
from dczero.training.acting import play_episode
from dczero.training.keys import Stream, stream_key
from dczero.training.losses import annotate
from dczero.training.player import Player
from envs.dcmdp import Environment, Feedback


class Inspection(NamedTuple):
    """Every array starts with [episodes, H]. The last two are None for an agent without an ensemble."""

    action: np.ndarray
    feedback: Feedback
    true_logits: np.ndarray  # [M], ησ
    true_features: np.ndarray  # [M], ηf; the last step's is NaN, since no context follows it
    logits: Box | None  # [M]
    features: Box | None  # [M]


def inspect_episodes(env: Environment, player: Player, first: int, count: int) -> Inspection:
    """Plays those episodes of `dczero evaluate`."""
    agent, weights = player.agent.believing(player.weights.members), player.weights

    def inspect(number: Array) -> tuple:
        key = stream_key(0, Stream.TESTING, number)
        episode, trace = play_episode(env, player.agent, weights, key, jnp.bool_(False))
        logits = trace.logits[:, :-1] - trace.logits[:, -1:]
        following = jnp.where(episode.feedback.valid[:, None], logits, jnp.nan)[1:]
        features = jnp.pad(
            following - env.spec.alpha * logits[:-1], ((0, 1), (0, 0)), constant_values=jnp.nan
        )
        believed = trace.box, annotate(agent, weights, episode).features
        scaled = jax.tree.map(lambda part: agent.spec.temperature * part, believed)
        return episode.action, episode.feedback, logits, features, *scaled

    with jax.default_matmul_precision("highest"):
        return Inspection(*jax.device_get(jax.jit(jax.vmap(inspect))(first + jnp.arange(count))))


def probability_band(lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that each context's probability can be in a box of logits: [..., M] to [..., X].

    A context is likeliest when its own logit is highest and all others are lowest.
    """
    padding = [(0, 0)] * (lower.ndim - 1) + [(0, 1)]
    lower, upper = np.pad(lower, padding), np.pad(upper, padding)
    own = np.eye(lower.shape[-1], dtype=bool)

    def extreme(for_own: np.ndarray, for_others: np.ndarray) -> np.ndarray:
        corners = np.where(own, for_own[..., None, :], for_others[..., None, :])
        return np.diagonal(jax.nn.softmax(corners), axis1=-2, axis2=-1)

    return extreme(lower, upper), extreme(upper, lower)


def coverage(inspection: Inspection, widths: np.ndarray) -> np.ndarray:
    """For each width k, the share of true logits within the mean ± k · spread."""
    assert inspection.logits is not None
    mean, spread = (np.asarray(part)[inspection.feedback.valid] for part in inspection.logits)
    error = np.abs(inspection.true_logits[inspection.feedback.valid] - mean)
    return np.array([np.mean(error <= width * spread) for width in widths])
