"""Gumbel MuZero's search over an agent's latent model, for one position."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mctx
from jax import Array

from dczero.agents.agent import Edge, Node
from dczero.config.train import SearchConfig

VISIT_OFFSET = 50.0  # Gumbel MuZero's c_visit


class Root(NamedTuple):
    node: Node
    logits: Array  # [A]
    value: Array  # []
    expand: Callable[[Array, Node, Array], Edge]  # from a uniform number, any node of the tree and an action


class Decision(NamedTuple):
    action: Array  # []
    policy: Array  # [A], the improved policy that the prior learns


def decide(key: Array, config: SearchConfig, root: Root, explore: Array) -> Decision:
    """Chooses an action. Without `explore` there is no Gumbel noise."""
    # The edges of one level share their luck, so that actions are compared in the same context. Drawing it
    # here also keeps the random generator, which is slow on a CPU, out of the search's loop.
    key, luck_key = jax.random.split(key)
    luck = jax.random.uniform(luck_key, (min(config.max_depth, config.simulations) + 1,))
    if config.simulations == 0:
        return _one_ply(key, config, root, explore, luck[0])

    def recurrent_fn(
        _: None, key: Array, action: Array, embedding: Any
    ) -> tuple[mctx.RecurrentFnOutput, Any]:
        node = _unbatch(embedding)
        edge = root.expand(luck[node.step - root.node.step], node, action[0])
        # An edge keeps one child, but Q̄ covers all contexts. This reward makes the first backup equal Q̄,
        # and leaves to deeper ones only the correction of that child's value.
        output = mctx.RecurrentFnOutput(
            reward=edge.q - edge.discount * edge.child_value,
            discount=edge.discount,
            prior_logits=edge.child_logits,
            value=edge.child_value,
        )
        return _batch((output, edge.child))

    result = mctx.gumbel_muzero_policy(
        params=None,
        rng_key=key,
        root=_batch(mctx.RootFnOutput(prior_logits=root.logits, value=root.value, embedding=root.node)),
        recurrent_fn=recurrent_fn,
        num_simulations=config.simulations,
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
    return Decision(result.action[0], result.action_weights[0])


def _one_ply(key: Array, config: SearchConfig, root: Root, explore: Array, luck: Array) -> Decision:
    """What the search does when it visits each action once, but with all of them expanded side by side."""
    edges = jax.vmap(lambda action: root.expand(luck, root.node, action))(jnp.arange(len(root.logits)))
    improved = root.logits + (VISIT_OFFSET + 1) * config.value_scale * (edges.q - edges.q.max())
    action = jnp.argmax(improved + explore * jax.random.gumbel(key, improved.shape))
    return Decision(action, jax.nn.softmax(improved))


def _batch(tree: Any) -> Any:
    return jax.tree.map(lambda part: part[None], tree)


def _unbatch(tree: Any) -> Any:
    return jax.tree.map(lambda part: part[0], tree)
