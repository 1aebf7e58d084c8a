"""Optimism: an action's value is taken to lie in a box, and training may act on the box's best corner.

The B members of an ensemble each have a random prior, and learn a coin's toss for each step that was played.
They agree more with each visit. Their disagreement on an action is its *doubt*, which is near 1 until it is
tried. Its *reach* is the largest doubt that can follow it, less a share for each step on the way. Both are
logarithms. Letters: A actions, T steps.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dczero.agents.default.replay import Episode
from dczero.agents.default.units import View
from dczero.nets.dense import Draws, dense, new_layer, new_trunk, trunk
from dczero.nets.scans import peak_back
from envs.dcmdp import Spec

KEYS = 16  # numbers that stand for an action
COIN, LEAST_DOUBT = 0.35, 0.004
REACH_DECAY, LEAST_REACH, REACH_GAIN = np.log(0.9), -9.0, 2.0
BOLD_SHARE = 0.4  # of the episodes


class Doubts(NamedTuple):
    members: Array  # [A, B]
    own: Array  # [A]
    reach: Array  # [A]

    @property
    def largest(self) -> Array:
        """Of an action itself, or of what it leads to."""
        return jnp.maximum(self.own, jnp.minimum(self.reach, REACH_DECAY))


@dataclasses.dataclass(frozen=True)
class Ensemble:
    members: int
    width: int
    spec: Spec
    looks_ahead: bool

    def init(self, draw: Draws, view: View) -> tuple[Any, Any]:
        """The weights that learn, and the priors."""
        inputs, keys = len(view.shared), self._keys(view).shape[1]

        def network(inputs: int, width: int, outputs: int, gain: float) -> dict[str, Any]:
            return {
                "trunk": new_trunk(draw, [inputs, width]),
                "head": new_layer(draw, width, keys * outputs, gain),
            }

        members, reach = (
            network(inputs, 2 * self.width, self.members, 0),
            network(inputs + 1, self.width, 1, 0),
        )
        return {"members": members, "reach": reach}, network(inputs, self.width, self.members, 2)

    def doubts(self, weights: Any, priors: Any, usual: Array, view: View, step: Array) -> Doubts:
        """The `usual` disagreement is that of networks that never fit exactly, and does not count."""

        keys = self._keys(view)

        def apply(network: Any, inputs: Array) -> Array:
            return keys @ dense(network["head"], trunk(network["trunk"], inputs)).reshape(keys.shape[1], -1)

        # Rare values stand out, so that what varies all the time, as noise does, leaves little doubt.
        shared = view.shared * (view.shared / 2) ** 2
        members = apply(priors, shared) + apply(weights["members"], shared)
        own = jnp.log(jnp.clip(jnp.mean(members**2, axis=-1) - usual, 0, 1) + LEAST_DOUBT)
        reach = apply(weights["reach"], jnp.append(shared, 2 * step / self.spec.horizon - 1))[:, 0]
        return Doubts(
            members,
            jax.lax.stop_gradient(own),
            REACH_GAIN * reach if self.looks_ahead else LEAST_REACH + 0 * reach,
        )

    def _keys(self, view: View) -> Array:
        """[A, at most KEYS], each of length 1."""
        vectors = [part for part in view.slate[:2] if part is not None]
        size = 1 + sum(part.shape[1] for part in vectors) if vectors else self.spec.num_actions
        # Unlike NumPy's Generator, RandomState promises the same stream in every release.
        table = jnp.asarray(np.eye(size) if size <= KEYS else np.random.RandomState(0).randn(size, KEYS))
        keys = jnp.column_stack([jnp.ones(len(view.ids)), *vectors]) @ table if vectors else table[view.ids]
        return keys / jnp.linalg.norm(keys, axis=1, keepdims=True)


def radius(doubts: Doubts, horizon: int, draw: Array) -> Array:
    """Of each action's box, in units of the reward.

    No bound says what a treasure could be worth, so each episode makes a uniform `draw`. In a bold one, an
    untried action is worth from 1 to 3,000 whole episodes of usual rewards. In the others,
    only what was hardly tried has a box.
    """
    doubt = jnp.exp(doubts.largest)
    bold = 10 ** (3.5 * draw / BOLD_SHARE) * jnp.maximum(doubt - 2 * LEAST_DOUBT, 0)
    return horizon * jnp.where(draw < BOLD_SHARE, bold, 3 * doubt**3)


def optimism_losses(
    doubts: Doubts, available: Array, lane: Episode, follows: Array, is_last: Array
) -> dict[str, Array]:
    """Every array starts with [T]. The lane has the next step where one `follows`."""
    taken = jnp.arange(doubts.own.shape[1]) == lane.action[:, None]
    # For the action taken, the episode itself shows what comes next.
    largest = jnp.max(
        jnp.where(taken & follows[:, None], doubts.own, doubts.largest),
        1,
        where=available,
        initial=LEAST_REACH,
    )
    falls = jnp.where(follows, REACH_DECAY, -jnp.inf)
    peaks = peak_back(falls, jnp.maximum(jax.lax.stop_gradient(largest), LEAST_REACH))
    wanted = jnp.maximum(jnp.roll(peaks, -1) + falls, LEAST_REACH)
    # After an episode's last step nothing is within reach, which an action's own doubt already says.
    wanted = jnp.where(follows, wanted, jnp.sum(taken * doubts.own, 1) + REACH_DECAY)
    error = (jnp.sum(taken * doubts.reach, 1) - wanted) / REACH_GAIN
    members = jnp.sum(taken[..., None] * doubts.members, 1)
    return {
        "reach": jnp.mean((follows | is_last) * error**2),
        "members": jnp.mean((members - COIN * (2 * lane.coins - 1)) ** 2),
    }
