"""Gumbel MuZero's search over predicted observations. It draws nothing, so its choice is certain.

An edge counts as far as its predicted observation can be trusted. The rest of its Q stays the network's, so
where the next observation cannot be foreseen, the tree changes nothing.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mctx
from jax import Array

from dczero.agents.default.model import UNAVAILABLE, Last, Past, Prediction
from dczero.agents.default.parts import Parts, Weights
from dczero.agents.default.units import View
from dczero.agents.paper.config import SearchConfig

# Both preferences are mild, since the tree is for the states in which the network is wrong.
WORST_LOGIT, VALUE_SCALE = -2.0, 0.03
UNTRUSTED, TRUSTED = 0.75, 0.95  # chances that a predicted observation is right
LEAST_FORESIGHT = 0.8  # below it, a tree would cost time and change nothing
LEAST_CHANCE = 0.02  # a rarer child has no say in whether its edge is trusted


class Node(NamedTuple):
    q: Array  # [A], by the networks
    state: Any


class Edge(NamedTuple):
    q: Array  # [], over all contexts
    discount: Array  # [], how much a change in the child's value counts
    child: Node


class State(NamedTuple):
    view: View  # not in units
    step: Array
    past: Past
    predicted: Prediction


def search(config: SearchConfig, root: Node, expand: Callable[[Any, Array], Edge]) -> Array:
    """The best action. `expand` gets a node's state and an action."""

    def recurrent_fn(_: None, key: Array, action: Array, parents: Node) -> Any:
        parent = jax.tree.map(lambda part: part[0], parents)
        q, discount, child = expand(parent.state, action[0])
        # mctx keeps one child, but Q covers all contexts. This reward makes the first backup equal Q, and
        # leaves to deeper ones only the correction of that child's value.
        reward = jnp.where(parent.q[action[0]] > UNAVAILABLE, q, 0.0) - discount * child.q.max()
        output = mctx.RecurrentFnOutput(
            reward=reward, discount=discount, prior_logits=_logits(child.q), value=child.q.max()
        )
        return _batch((output, child))

    tree = mctx.gumbel_muzero_policy(
        params=None,
        rng_key=jax.random.key(0),
        root=_batch(mctx.RootFnOutput(prior_logits=_logits(root.q), value=root.q.max(), embedding=root)),
        recurrent_fn=recurrent_fn,
        num_simulations=config.simulations,
        invalid_actions=root.q[None] <= UNAVAILABLE,
        max_depth=config.max_depth,
        max_num_considered_actions=min(config.considered_actions, len(root.q), config.simulations),
        qtransform=functools.partial(mctx.qtransform_completed_by_mix_value, value_scale=VALUE_SCALE),
        gumbel_scale=0.0,
    ).search_tree
    tree = jax.tree.map(lambda part: part[0], tree)
    return jnp.argmax(best_values(tree, tree.embeddings.q, min(config.max_depth, config.simulations)))


def best_values(tree: Any, untried: Array, depth: int) -> Array:
    """The root's Q if every node takes its best known action. mctx keeps means over all that it tried."""
    counts = (tree.children_index >= 0) & (untried > UNAVAILABLE)

    def back_up(_: Array, q: Array) -> Array:
        following = q.max(1)[tree.children_index]
        return jnp.where(counts, tree.children_rewards + tree.children_discounts * following, untried)

    return jax.lax.fori_loop(0, depth, back_up, untried)[0]


def expand(parts: Parts, weights: Weights, parent: State, action: Array) -> Edge:
    """Q over all X contexts at once, as in Algorithm 3. The child that is kept is the likeliest."""
    units, predicted = weights.units, parent.predicted

    def child(context: Array) -> tuple[State, Array]:
        assert parts.transitions
        given = weights.networks["transitions"], units, parent.view, parent.step, action, context
        view, right = parts.transitions.predict(*given)
        last = Last.of(units.measure(parent.view), action, context, predicted.rewards[action, context])
        past, _, following = parts.observe(weights, parent.past, units.measure(view), parent.step + 1, last)
        return State(view, parent.step + 1, past, following), right

    children, right = jax.vmap(child)(jnp.arange(parts.spec.num_contexts))
    probs, values = jax.nn.softmax(predicted.logits[action]), children.predicted.q.max(1)
    trust = edge_trust(right, probs >= jnp.minimum(LEAST_CHANCE, probs.max())) * predicted.going_on[action]
    q = predicted.q[action] + trust * (probs @ values - predicted.later[action])
    kept = jax.tree.map(lambda part: part[jnp.argmax(probs)], children)
    return Edge(q, trust * probs.max(), Node(kept.predicted.q, kept))


def edge_trust(right: Array, counted: Array) -> Array:
    """From the chance that each context's next observation is predicted right, [X]."""
    return jnp.clip((jnp.min(right, where=counted, initial=1.0) - UNTRUSTED) / (TRUSTED - UNTRUSTED), 0, 1)


def _logits(q: Array) -> Array:
    behind = jnp.where(q > UNAVAILABLE, q.max() - q, 0.0)
    return jnp.where(q > UNAVAILABLE, WORST_LOGIT * behind / (behind.max() + 1e-9), -1e9)


def _batch(tree: Any) -> Any:
    return jax.tree.map(lambda part: part[None], tree)
