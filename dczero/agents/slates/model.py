"""What an item is worth at a position of a slate, given the items above it. No choice model is assumed.

Each item gets a vector, once for each step. Each position makes a *query* from the state and the vectors
above it, and a prediction is their product. So a slate costs one pass through the networks, and k cheap
products. Letters: k positions, X contexts, N items that are scored, W the width, T steps.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dczero.nets.dense import Draws, dense, new_layer, new_scorer, new_trunk, score, trunk
from dczero.nets.memory import Memory, Recall
from dczero.nets.scans import fade_back
from envs.dcmdp import Spec

LOOKS_IN_AN_EPISODE = 5  # a λ-return reaches about one such part of a usual episode ahead
PULL_PENALTY = 0.02  # so that a usual item has no pull, and an empty position can stand for one
# An item's features reach its vector at full size, and all that depends on the history at this share. A few
# users then teach what holds for all of them.
HISTORY_SHARE = 0.3
QUERY_GAIN = 4.0


class Scene(NamedTuple):
    """One step, as the networks see it."""

    summary: Array  # [W]
    values: Array  # [2], the return from this step on, by each of two critics
    vectors: Array  # [W, N], of the items


class Outputs(NamedTuple):
    """Each is [X, N], but for the last."""

    logits: Array  # of the item's own response, before the items below it are known
    pull: Array  # what it adds to the logits of every item above it
    reward: Array  # its part of the reward, with each response
    later: Array  # what it adds to the rewards of later steps, with each response
    below: Array  # [2, N]: what it adds to the worth of the positions below it; and that worth itself


class Above(NamedTuple):
    """The items that a slate has so far. The rows of the other positions count for nothing."""

    vectors: Array  # [W], their sum
    logits: Array  # [k, X], with the pulls of the items below them
    worths: Array  # [k, X], the reward and the later part together


class Lane(NamedTuple):
    """Replayed steps in a row, of one episode or of several. Every array starts with [T]."""

    # The vectors are [k, W, 2]: of each item shown, and of a second one that was drawn by the same chances.
    scenes: Scene
    # [2], marks the critic that learns from this episode. It could learn the episode's return by heart, which
    # would hide what the slates did. So the other one judges them.
    critic: Array
    context: Array  # [k]
    reward: Array  # in units
    goes_on: Array  # the discount, or 0 where the episode ended
    follows: Array  # whether the lane has the episode's next step


class Usual(NamedTuple):
    """Running measures of the episodes. The field names are those in stored files."""

    reward: Array  # [], of a step, in units
    length: Array  # []
    responses: Array  # [X], how often each was seen


@dataclasses.dataclass(frozen=True)
class SlateModel:
    spec: Spec
    width: int
    memory: Memory

    def init(self, draw: Draws, recall: Recall, items: Array) -> dict[str, Any]:
        """The networks, beside the memory."""
        width, state, rows = self.width, len(recall.state) + 3, jnp.column_stack([items, recall.rows])
        indices = self.spec.num_actions * (not items.size)
        value = {
            "scorer": new_scorer(draw, state, (len(rows), rows.shape[1]), (width, width), width, indices),
            "direct": draw(indices, width)
            if indices
            else new_layer(draw, items.shape[1], width, 1.5)["kernel"],
        }
        critics = [
            {"trunk": new_trunk(draw, [state + width, width, width]), "head": new_layer(draw, width, 1, 0.0)}
            for _ in range(2)
        ]
        return {"value": value | self.new_heads(draw), "critics": critics}

    def new_heads(self, draw: Draws) -> dict[str, Any]:
        outputs = 4 * self.spec.num_contexts + 2
        return {
            "positions": 0.5 * draw(self.spec.slate_size, self.width),
            "above": new_layer(draw, self.width, self.width),
            "query": jnp.zeros((self.width + 1, outputs * self.width)),
            "offset": jnp.zeros((self.width + 1, outputs)),
        }

    def scene(
        self, networks: Any, usual: Usual, recall: Recall, items: Array, ids: Array, step: Array
    ) -> Scene:
        weights, left = networks["value"], jnp.maximum(self.spec.horizon - step, 1)
        share, span = left / self.spec.horizon, jnp.minimum(left, usual.length)
        state = jnp.append(recall.state, jnp.stack([2 * share - 1, 2 * jnp.exp(-5 * share), 2 / left]))
        summary, vectors = score(
            weights["scorer"],
            state,
            jnp.concatenate([items, HISTORY_SHARE * recall.rows], -1),
            ids,
        )
        vectors = HISTORY_SHARE * vectors + (
            items @ weights["direct"] if items.size else weights["direct"][ids]
        )
        vectors *= jax.lax.rsqrt(jnp.mean(vectors**2, -1, keepdims=True) + 1)
        held = jax.lax.stop_gradient(jnp.append(state, summary))
        values = jnp.concatenate(
            [dense(each["head"], trunk(each["trunk"], held)) for each in networks["critics"]]
        )
        return Scene(HISTORY_SHARE * summary, usual.reward * span + jnp.sqrt(span) * values, vectors.mT)

    def nothing_above(self) -> Any:
        rows = jnp.zeros((self.spec.slate_size, self.spec.num_contexts))
        return Above(jnp.zeros(self.width), rows, rows)

    def scores(self, weights: Any, scene: Scene, position: Array, above: Any) -> Array:
        """What each item would add to the return at this position, [N], up to a constant."""
        outputs = self._outputs(weights, scene.summary, position, above.vectors, scene.vectors)
        return _scores(outputs, _slopes(above.logits, above.worths).sum(0)) + outputs.below[0]

    def placed(self, weights: Any, scene: Scene, position: Array, above: Any, item: Array) -> Any:
        vector = scene.vectors[:, item]
        own = self._outputs(weights, scene.summary, position, above.vectors, vector[:, None])
        logits = (above.logits + own.pull[:, 0]).at[position].set(own.logits[:, 0])
        return Above(
            above.vectors + vector, logits, above.worths.at[position].set((own.reward + own.later)[:, 0])
        )

    def losses(self, weights: Any, usual: Usual, lane: Lane, penalty: Array) -> dict[str, Array]:
        """For each step. `penalty` holds down the later effect of an item with the commonest response.

        A return's surprise is explained by the luck of each response, and by each item's lead over the second
        one. Either of the two could as well have been shown, so whatever they share cancels, as in a
        randomised trial.
        """
        held = jax.lax.stop_gradient
        outputs = jax.vmap(self._of_a_slate, (None, 0))(weights, lane.scenes)
        shown = jax.tree.map(lambda part: part[..., 0], outputs)  # [T, k, X]
        drawn, pulls = jax.nn.one_hot(lane.context, self.spec.num_contexts), jnp.cumsum(shown.pull, 1)
        logits, worths = shown.logits + pulls[:, -1:] - pulls, held(shown.reward) + shown.later
        unpaid = lane.reward - jnp.sum(drawn * shown.reward, (1, 2))

        # Each item's slope is taken once, with the pulls of the whole slate, so that the cost stays linear in
        # k.
        slopes = _slopes(held(logits), worths)
        scores = jax.vmap(jax.vmap(_scores))(
            held(outputs)._replace(later=outputs.later), jnp.cumsum(slopes, 1) - slopes
        )
        lead, lead_below = ((part[..., 0] - part[..., 1]) / 2 for part in (scores, outputs.below[..., 0, :]))
        sums = held(jnp.cumsum(scores[..., 0], 1))
        unforeseen = sums[:, -1:] - sums - lead_below - outputs.below[..., 1, :].mean(-1)

        luck = jnp.sum((drawn - held(jax.nn.softmax(logits))) * worths, (1, 2))
        losses = value_losses(usual, lane, luck + jnp.sum(lead + held(lead_below), 1), held(unpaid))
        log_loss = -jnp.sum(drawn * jax.nn.log_softmax(logits), (1, 2)) / self.spec.slate_size**0.5
        return losses | {
            "gain": losses["gain"] + penalty * jnp.sum(shown.later[..., usual.responses.argmax()] ** 2, 1),
            "logits": log_loss + PULL_PENALTY * jnp.sum(shown.pull**2, (1, 2)),
            "reward": unpaid**2 / 2,
            "below": jnp.mean(unforeseen**2, 1) / 2,
        }

    def _of_a_slate(self, weights: Any, scene: Scene) -> Outputs:
        """[k, X, 2]."""
        shown, positions = scene.vectors[..., 0], jnp.arange(self.spec.slate_size)
        each = jax.vmap(self._outputs, (None, None, 0, 0, 0))
        return each(weights, scene.summary, positions, jnp.cumsum(shown, 0) - shown, scene.vectors)

    def _outputs(
        self, weights: Any, summary: Array, position: Array, above: Array, vectors: Array
    ) -> Outputs:
        pooled = dense(weights["above"], above / jnp.sqrt(jnp.maximum(position, 1)))
        hidden = jnp.maximum(summary + weights["positions"][position] + pooled, 0.0)
        hidden = QUERY_GAIN / self.width * jnp.append(hidden, 1.0)
        query, offset = hidden @ weights["query"], self.width**0.5 * hidden @ weights["offset"]
        query = query.reshape(-1, self.width)
        # A CPU is slow at many tiny products of matrices.
        few = vectors.shape[1] <= 2
        products = jnp.stack([jnp.sum(query * each, 1) for each in vectors.T], 1) if few else query @ vectors
        products += offset[:, None]
        return Outputs._make([*jnp.split(products[:-2], 4), products[-2:]])


def value_losses(usual: Usual, lane: Lane, explained: Array, noise: Array | float = 0.0) -> dict[str, Array]:
    """Of λ-returns. `explained` is the part of each step's error that its slate accounts for, of mean 0.

    That part is no noise in the returns of earlier steps, nor is the `noise` in a step's own reward in its
    gain.
    """
    values, is_known = lane.scenes.values.T, lane.follows | (lane.goes_on == 0)
    errors = is_known * (lane.reward + lane.goes_on * jnp.roll(values, -1, 1) - values - explained)
    carried = jnp.maximum(1 - LOOKS_IN_AN_EPISODE / usual.length, 0.5) * lane.goes_on * lane.follows
    errors = fade_back(carried[:, None], jax.lax.stop_gradient(errors.T))
    judged = jnp.sum((1 - lane.critic) * errors, 1)
    return {
        "gain": _toward(explained, judged - is_known * noise),
        "baseline": jnp.sum(lane.critic * _toward(lane.scenes.values, errors), 1),
    }


def _toward(prediction: Array, error: Array) -> Array:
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
