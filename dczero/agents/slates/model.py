"""What an item is worth at a position of a slate, given the items above it. No choice model is assumed.

Each item gets a vector, once for each step. Each position makes a *query* from the state and the vectors above
it, and a prediction is their product. So a slate costs one pass through the networks, and k cheap products.
Letters: k positions, X contexts, N items that are scored, W the width, T steps.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dczero.history.dense import Draws, dense, new_layer
from dczero.history.heads import new_scorer, score
from dczero.history.memory import Memory, Recall
from dczero.history.parts import fade
from envs.dcmdp import Spec

LAMBDA = 0.9
PULL_PENALTY = 0.003  # so that a usual item has no pull, and an empty position can stand for one


class Scene(NamedTuple):
    """One step, as the networks see it."""

    summary: Array  # [W]
    value: Array  # [], the return from this step on
    vectors: Array  # [..., W], of the items


class Outputs(NamedTuple):
    """Each is [X, N]."""

    logits: Array  # of the item's own response, before the items below it are known
    pull: Array  # what it adds to the logits of every item above it
    reward: Array  # its part of the reward, with each response
    later: Array  # what else it adds to the return: at later steps, and by what it leaves for later positions


class Above(NamedTuple):
    """The items that a slate has so far. The rows of the other positions are 0."""

    vectors: Array  # [W], their sum
    logits: Array  # [k, X], with the pulls of the items below them
    worths: Array  # [k, X]


class Lane(NamedTuple):
    """Replayed steps in a row, of one episode or of several. Every array starts with [T]."""

    # Each position has three items: the one shown, the best at the time, and a second draw by the same chances.
    scenes: Scene  # the vectors are [k, 3, W]
    context: Array  # [k]
    reward: Array  # in units
    goes_on: Array  # the discount, or 0 where the episode ended
    follows: Array  # whether the lane has the episode's next step


@dataclasses.dataclass(frozen=True)
class SlateModel:
    spec: Spec
    width: int
    memory: Memory

    def init(self, draw: Draws, recall: Recall, items: Array) -> dict[str, Any]:
        """The weights, beside those of the memory."""
        width, state, rows = self.width, len(recall.state) + 3, jnp.column_stack([items, recall.rows])
        indices = self.spec.num_actions * (not items.size)
        scorer = new_scorer(draw, state, rows.shape, (1 + width, width), width, indices)
        scorer["head"][-1] = new_layer(draw, width, width)
        return {"scorer": scorer} | self.new_heads(draw)

    def new_heads(self, draw: Draws) -> dict[str, Any]:
        outputs = len(Outputs._fields) * self.spec.num_contexts * (self.width + 1)
        return {
            "positions": 0.5 * draw(self.spec.slate_size, self.width),
            "above": new_layer(draw, self.width, self.width),
            "query": new_layer(draw, self.width, outputs, 0.0),
        }

    def scene(self, weights: Any, recall: Recall, items: Array, ids: Array, step: Array, usual: Array) -> Scene:
        """`usual` is the mean reward of a step, and the mean length of an episode."""
        left = jnp.maximum(self.spec.horizon - step, 1)
        share, span = left / self.spec.horizon, jnp.minimum(left, usual[1])
        state = jnp.append(recall.state, jnp.stack([2 * share - 1, 2 * jnp.exp(-5 * share), 2 / left]))
        common, vectors = score(weights["scorer"], state, jnp.concatenate([items, recall.rows], -1), ids)
        return Scene(common[1:], usual[0] * span + jnp.sqrt(span) * common[0], vectors)

    def nothing_above(self) -> Any:
        rows = jnp.zeros((self.spec.slate_size, self.spec.num_contexts))
        return Above(jnp.zeros(self.width), rows, rows)

    def scores(self, weights: Any, scene: Scene, position: Array, above: Any) -> Array:
        """What each item would add to the return at this position, [N], up to a constant."""
        outputs = self._outputs(weights, scene.summary, position, above.vectors, scene.vectors)
        return _scores(outputs, _slopes(above.logits, above.worths).sum(0))

    def placed(self, weights: Any, scene: Scene, position: Array, above: Any, item: Array) -> Any:
        vector = scene.vectors[item]
        own = self._outputs(weights, scene.summary, position, above.vectors, vector[None])
        logits = (above.logits + own.pull[:, 0]).at[position].set(own.logits[:, 0])
        return Above(above.vectors + vector, logits, above.worths.at[position].set((own.reward + own.later)[:, 0]))

    def losses(self, weights: Any, lane: Lane, responses: Array) -> dict[str, Array]:
        """For each step. `responses` counts each context so far.

        A step's return is the state's value, plus for each position the worth of the item shown with the response
        that it got, less the score of the best item there. Responses thus explain their own luck, and exploring
        explains its own cost, so neither is noise in the returns of earlier steps.
        """
        outputs = jax.vmap(self._of_a_slate, (None, 0))(weights, lane.scenes)
        shown = jax.tree.map(lambda part: part[..., 0], outputs)  # [T, k, X]
        drawn, pulls = jax.nn.one_hot(lane.context, self.spec.num_contexts), jnp.cumsum(shown.pull, 1)
        logits = shown.logits + pulls[:, -1:] - pulls
        held = jax.lax.stop_gradient(outputs)._replace(later=outputs.later)
        # Each item's slope is taken once, with the pulls of the whole slate, so that the cost stays linear in k.
        slopes = jax.lax.stop_gradient(_slopes(logits, shown.reward + shown.later))
        scores = jax.vmap(jax.vmap(_scores))(held, jnp.cumsum(slopes, 1) - slopes)  # [T, k, 3]
        paid, later = jnp.sum(drawn * shown.reward, (1, 2)), jnp.sum(drawn * shown.later, (1, 2))
        explained = paid + later - scores.max(2).sum(1)
        error = return_errors(lane, explained)
        # The error counts for the items shown and against those that were as likely. Whatever they share
        # cancels, such as an error in the state's value.
        contrast = later - scores[..., 2].sum(1)
        missed = error - jax.lax.stop_gradient(lane.reward - paid)
        return {
            "logits": -jnp.sum(drawn * jax.nn.log_softmax(logits), (1, 2)) / self.spec.slate_size**0.5
            + PULL_PENALTY * jnp.sum(shown.pull**2, (1, 2)),
            "reward": (lane.reward - paid) ** 2 / 2,
            "gain": toward(contrast, missed * is_known(lane)),
            "baseline": toward(lane.scenes.value, error),
        }

    def _of_a_slate(self, weights: Any, scene: Scene) -> Outputs:
        """[k, X, 3]."""
        shown, positions = scene.vectors[:, 0], jnp.arange(self.spec.slate_size)
        each = jax.vmap(self._outputs, (None, None, 0, 0, 0))
        return each(weights, scene.summary, positions, jnp.cumsum(shown, 0) - shown, scene.vectors)

    def _outputs(self, weights: Any, summary: Array, position: Array, above: Array, vectors: Array) -> Outputs:
        pooled = dense(weights["above"], above / jnp.sqrt(jnp.maximum(position, 1)))
        hidden = jnp.maximum(summary + weights["positions"][position] + pooled, 0.0)
        query = dense(weights["query"], hidden).reshape(-1, self.width + 1) / self.width
        products = query[:, 1:] @ vectors.T + self.width**0.5 * query[:, :1]
        return Outputs(*products.reshape(len(Outputs._fields), self.spec.num_contexts, -1))


def is_known(lane: Lane) -> Array:
    """Whether what follows each step is."""
    return lane.follows | (lane.goes_on == 0)


def return_errors(lane: Lane, explained: Array) -> Array:
    """The λ-return of each step, less the state's value and what its slate has `explained`."""
    value = lane.scenes.value
    errors = is_known(lane) * (lane.reward + lane.goes_on * jnp.roll(value, -1) - value - explained)
    carried = LAMBDA * lane.goes_on * lane.follows
    return fade(jnp.zeros(()), *jax.lax.stop_gradient((carried[::-1], errors[::-1])))[::-1]


def toward(prediction: Array, error: Array) -> Array:
    """Half the squared `error`, whose gradient moves the prediction by it."""
    return (jax.lax.stop_gradient(prediction + error) - prediction) ** 2 / 2


def _scores(outputs: Outputs, slope: Array) -> Array:
    """An item's expected worth, and what its pull does to the worth of the items above it."""
    own = jax.nn.softmax(outputs.logits, axis=0) * (outputs.reward + outputs.later)
    return jnp.sum(own + slope[:, None] * outputs.pull, axis=0)


def _slopes(logits: Array, worths: Array) -> Array:
    """Of the expected worths by the logits. All are [..., X]."""
    probs = jax.nn.softmax(logits)
    return probs * (worths - jnp.sum(probs * worths, -1, keepdims=True))
