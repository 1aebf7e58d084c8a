"""Its layers, its reading of a slate and its search, as release 2 had them. Nothing here may change.

Letters: A actions, X = M + 1 contexts, K traces, P features of an action or a context.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mctx
import numpy as np
from jax import Array

from envs.dcmdp import Observation, Spec

UNAVAILABLE = -1e30  # the Q of an action that is not on offer
FIRST_GAIN = 4.0  # on the traces with which an episode starts
_LINEAR_RANGE = 2.0  # of `symlog`
_WORST_LOGIT = -2.0  # the search's prior for the action with the lowest Q
_VALUE_SCALE = 0.03  # the weight of Q against that prior
# The chances that a predicted observation is right, between which trust in it goes from 0 to 1.
_UNTRUSTED = 0.75
_TRUSTED = 0.95


class Slate(NamedTuple):
    """The field names are those of the stored units."""

    affinity: Array | None  # [A, X], the dot products
    per_action: Array | None  # [A, P]
    per_context: Array | None  # [X, P], only where there are no dot products
    available: Array | None  # [A]


class View(NamedTuple):
    """An observation without its past."""

    shared: Array  # [D]
    slate: Slate
    ids: Array  # [A]


def read_slate(observation: Observation) -> Slate:
    per_action = observation.per_action
    per_context = observation.per_context
    if per_action is not None and per_context is not None:
        affinity = jnp.sum(per_action[:, None] * per_context, axis=-1)
        return Slate(affinity, observation.action_features, None, observation.available)
    vectors = [part for part in (per_action, observation.action_features) if part is not None]
    return Slate(None, jnp.column_stack(vectors) if vectors else None, per_context, observation.available)


def describe_action(slate: Slate, action: Array, contexts: int) -> Array:
    """A vector for the action in each context, [X, P]."""
    identity = jnp.eye(contexts)
    vector = None
    if slate.per_action is not None:
        vector = jnp.tile(symlog(slate.per_action[action]), (contexts, 1))
    if slate.affinity is not None:
        # With dot products, the contexts are alike but for the last, whose logit is fixed.
        parts = [symlog(slate.affinity[action]), identity[-1], vector]
    else:
        parts = [vector, identity, None if slate.per_context is None else symlog(slate.per_context)]
    return jnp.column_stack([part for part in parts if part is not None])


def nested(arrays: Mapping[str, Any]) -> Any:
    """A tree from arrays with dotted names. Numbers as names are the places of a list."""
    if "" in arrays:
        return arrays[""]
    inside: dict[str, dict[str, Any]] = {}
    for name, array in arrays.items():
        head, _, rest = name.partition(".")
        inside.setdefault(head, {})[rest] = array
    tree = {head: nested(part) for head, part in inside.items()}
    return [tree[str(place)] for place in range(len(tree))] if "0" in tree else tree


def dense(layer: Mapping[str, Array], inputs: Array) -> Array:
    return inputs @ layer["kernel"] + layer["bias"]


def mlp(layers: Sequence[Mapping[str, Array]], inputs: Array) -> Array:
    for layer in layers[:-1]:
        inputs = jnp.maximum(dense(layer, inputs), 0.0)
    return dense(layers[-1], inputs)


def symlog(values: Array) -> Array:
    size = jnp.minimum(jnp.abs(values) / _LINEAR_RANGE, 1e15)
    return _LINEAR_RANGE * jnp.sign(values) * jnp.log(size + jnp.sqrt(size * size + 1))


def symexp(outputs: Array) -> Array:
    grown = jnp.exp(jnp.clip(outputs / _LINEAR_RANGE, -30, 30))
    return _LINEAR_RANGE * (grown - 1 / grown) / 2


def discounted_steps(steps: Array, discount: float) -> Array:
    """1 + γ + γ² + …, with this many terms."""
    steps = steps.astype(float)
    return jnp.where(discount == 1, steps, (1 - discount**steps) / jnp.maximum(1 - discount, 1e-30))


def gru_effect(state: Array, drive: Array, recurrent: Array) -> tuple[Array, Array]:
    """A GRU's decays and additions, [..., K]. `drive`, [..., 3K], is what the inputs give its three gates."""
    given_decay, given_reset, given_new = jnp.split(drive, 3, axis=-1)
    own_decay, own_reset, own_new = jnp.split(state @ recurrent, 3, axis=-1)
    decays = jax.nn.sigmoid(given_decay + own_decay)
    reset = jax.nn.sigmoid(given_reset + own_reset)
    return decays, (1 - decays) * jnp.tanh(given_new + reset * own_new)


def decay_logits(spec: Spec, count: int) -> Array:
    """Before any learning. The first decay is α, and the others last from two steps to the whole episode."""
    longest = max(spec.horizon, 4)
    told = 1 / jnp.maximum(1 - spec.alpha, 0.25 / longest)
    return jnp.log(jnp.append(jnp.maximum(told, 1.05), np.geomspace(2, longest, count - 1)) - 1)


def trace_logits(weights: Any, traces: Array) -> Array:
    """From [..., M, K] to [..., X]. The last is 0."""
    logits = jnp.sum(traces * weights["gains"], axis=-1)
    if traces.shape[-1] > 1:
        logits += mlp(weights["readout"], traces / 2)[..., 0]
    return jnp.concatenate([logits, jnp.zeros_like(logits[..., :1])], axis=-1)


def repeated(traces: Array, decays: Array, added: Array, times: Array) -> Array:
    """The traces after the same event has happened `times` times. All four broadcast."""
    rate = jnp.log(jnp.clip(decays, 1e-6, 1 - 1e-6))
    return jnp.exp(times * rate) * traces + jnp.expm1(times * rate) / jnp.expm1(rate) * added


def repeats(horizon: int, left: Array, count: int) -> tuple[Array, Array]:
    """0 and up to `count` more numbers of repeats, and the share of the steps `left` nearest to each."""
    times = np.append(0.0, np.unique(np.geomspace(1, max(horizon - 1, 1), count).round()))
    reached = jnp.minimum(times, left - 1)
    edges = jnp.concatenate([jnp.full(1, -0.5), (reached[1:] + reached[:-1]) / 2, left[None] - 0.5])
    return reached, jnp.diff(edges) / left


def draw_from(probs: Array, uniform: Array) -> Array:
    """An index, by its chance."""
    totals = jnp.cumsum(probs)
    return jnp.minimum(jnp.sum(totals <= uniform * totals[-1]), jnp.sum(totals < totals[-1]))


class Node(NamedTuple):
    q: Array  # [A], by the networks
    state: Any


class Edge(NamedTuple):
    q: Array  # [], over all contexts
    discount: Array  # [], how much a change in the child's value counts
    child: Node


def edge_trust(right: Array, counted: Array) -> Array:
    """From the chance that each context's next observation is predicted right, [X]."""
    least = jnp.min(right, where=counted, initial=1.0)
    return jnp.clip((least - _UNTRUSTED) / (_TRUSTED - _UNTRUSTED), 0, 1)


def search(
    root: Node, expand: Callable[[Any, Array], Edge], simulations: int, max_depth: int, considered: int
) -> Array:
    """The best action by Gumbel MuZero's search. `expand` gets a node's state and an action."""

    def recurrent_fn(_: None, key: Array, actions: Array, parents: Node) -> Any:
        parent, action = _unbatched((parents, actions))
        edge = expand(parent.state, action)
        value = edge.child.q.max()
        # mctx keeps one child, but Q covers all contexts. This reward makes the first backup equal Q.
        reward = jnp.where(parent.q[action] > UNAVAILABLE, edge.q, 0.0) - edge.discount * value
        output = mctx.RecurrentFnOutput(
            reward=reward, discount=edge.discount, prior_logits=_prior_logits(edge.child.q), value=value
        )
        return _batched((output, edge.child))

    start = mctx.RootFnOutput(prior_logits=_prior_logits(root.q), value=root.q.max(), embedding=root)
    searched = mctx.gumbel_muzero_policy(
        params=None,
        rng_key=jax.random.key(0),
        root=_batched(start),
        recurrent_fn=recurrent_fn,
        num_simulations=simulations,
        invalid_actions=root.q[None] <= UNAVAILABLE,
        max_depth=max_depth,
        max_num_considered_actions=min(considered, len(root.q), simulations),
        qtransform=functools.partial(mctx.qtransform_completed_by_mix_value, value_scale=_VALUE_SCALE),
        gumbel_scale=0.0,
    )
    return jnp.argmax(_best_values(_unbatched(searched.search_tree), min(max_depth, simulations)))


def _best_values(tree: Any, depth: int) -> Array:
    """The root's Q if every node takes its best known action."""
    untried = tree.embeddings.q
    is_tried = (tree.children_index >= 0) & (untried > UNAVAILABLE)

    def back_up(_: Array, q: Array) -> Array:
        following = q.max(1)[tree.children_index]
        return jnp.where(is_tried, tree.children_rewards + tree.children_discounts * following, untried)

    return jax.lax.fori_loop(0, depth, back_up, untried)[mctx.Tree.ROOT_INDEX]


def _prior_logits(q: Array) -> Array:
    behind = jnp.where(q > UNAVAILABLE, q.max() - q, 0.0)
    return jnp.where(q > UNAVAILABLE, _WORST_LOGIT * behind / (behind.max() + 1e-9), -1e9)


def _batched(tree: Any) -> Any:
    return jax.tree.map(lambda part: part[None], tree)


def _unbatched(tree: Any) -> Any:
    return jax.tree.map(lambda part: part[0], tree)
