"""Gumbel MuZero's search over a latent model, for one position."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import mctx
from jax import Array

from dczero.agents.muzero.config import SearchConfig
from dczero.agents.muzero.model import Edge, Node

VISIT_OFFSET = 50.0  # Gumbel MuZero's c_visit


class Root(NamedTuple):
    node: Node
    logits: Array  # [A]
    value: Array  # []
    available: Array | None  # [A]
    expand: Callable[[Node, Array, Array], Edge]  # from any node of the tree, an action and a uniform draw


class Decision(NamedTuple):
    action: Array  # []
    policy: Array  # [A], the improved policy that the prior learns
    optimism_gap: Array  # [], of the action


def decide(
    key: Array, config: SearchConfig, root: Root, explore: Array, slate_changes: bool = False
) -> Decision:
    """Chooses an available action. Without `explore` there is no Gumbel noise.

    Where the slate changes, the items below the root are not known, so the search stops after one ply.
    """
    chex.assert_rank([root.logits, root.value], [1, 0])
    # The edges of one level share their draw, so that actions are compared in the same context. Drawing
    # here also keeps the random generator, which is slow on a CPU, out of the search's loop.
    key, draw_key = jax.random.split(key)
    draws = jax.random.uniform(draw_key, (min(config.max_depth, config.simulations) + 1,))
    if config.simulations == 0 or slate_changes:
        return _one_ply(key, config, root, explore, draws[0])
    return _grow_tree(key, config, root, explore, draws)


def _grow_tree(key: Array, config: SearchConfig, root: Root, explore: Array, draws: Array) -> Decision:
    def recurrent_fn(
        _: None, key: Array, action: Array, embedding: Any
    ) -> tuple[mctx.RecurrentFnOutput, Any]:
        node, _gap = _unbatch(embedding)
        edge = root.expand(node, action[0], draws[node.step - root.node.step])
        # An edge keeps one child, but Q̄ covers all contexts. This reward makes the first backup equal Q̄,
        # and leaves to deeper ones only the correction of that child's value.
        output = mctx.RecurrentFnOutput(
            reward=edge.q - edge.discount * edge.child_value,
            discount=edge.discount,
            prior_logits=edge.child_logits,
            value=edge.child_value,
        )
        return _batch((output, (edge.child, edge.optimism_gap)))

    embedding = root.node, jnp.zeros(())
    result = mctx.gumbel_muzero_policy(
        params=None,
        rng_key=key,
        root=_batch(mctx.RootFnOutput(prior_logits=root.logits, value=root.value, embedding=embedding)),
        recurrent_fn=recurrent_fn,
        num_simulations=config.simulations,
        invalid_actions=None if root.available is None else ~root.available[None],
        max_depth=config.max_depth,
        max_num_considered_actions=min(config.considered_actions, len(root.logits), config.simulations),
        # Rescaling would stretch a gap that is only noise as wide as one that matters.
        qtransform=functools.partial(
            mctx.qtransform_completed_by_mix_value,
            value_scale=config.value_scale,
            maxvisit_init=VISIT_OFFSET,
            rescale_values=False,
        ),
        gumbel_scale=explore.astype(float),
    )
    action, tree = result.action[0], result.search_tree
    child = tree.children_index[0, tree.ROOT_INDEX, action]
    return Decision(action, result.action_weights[0], tree.embeddings[1][0, child])


def _one_ply(key: Array, config: SearchConfig, root: Root, explore: Array, draw: Array) -> Decision:
    """What the tree does when it visits each considered action once, but with all expanded side by side."""
    count = len(root.logits)
    available = jnp.ones(count, bool) if root.available is None else root.available
    noise = explore * jax.random.gumbel(key, (count,))
    considered = jnp.arange(count)
    if count > config.considered_actions and not config.every_action:
        considered = jax.lax.top_k(root.logits + noise, config.considered_actions)[1]
    edges = jax.vmap(lambda action: root.expand(root.node, action, draw))(considered)
    # An action that was not considered is taken to be as good as the prior's choice among those that were.
    usual = jnp.sum(jax.nn.softmax(root.logits[considered]) * edges.q)
    q = jnp.where(available, jnp.full(count, usual).at[considered].set(edges.q), -jnp.inf)
    improved = root.logits + (VISIT_OFFSET + 1) * config.value_scale * (q - q.max())
    best = jnp.argmax((improved + noise)[considered])
    return Decision(considered[best], jax.nn.softmax(improved), edges.optimism_gap[best])


def _batch(tree: Any) -> Any:
    return jax.tree.map(lambda part: part[None], tree)


def _unbatch(tree: Any) -> Any:
    return jax.tree.map(lambda part: part[0], tree)
