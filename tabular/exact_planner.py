"""Algorithm 4, and the exact value of a policy. Both visit every history, so cost is exponential in H."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from envs.dcmdp import context_probs
from tabular.history_tree import HistoryTree
from tabular.policy import Policy, certain
from tabular.pytree import pytree
from tabular.short_axes import first_largest, largest, total
from tabular.tables import Tables, expect_next
from tabular.threshold import optimistic_values


@pytree
class TreePolicy(Policy):
    """An action for every history. Its memory is the number of the past."""

    tree: HistoryTree
    actions: Array  # [histories]

    def remember(self, memory: Array, step: Array, state: Array, action: Array, context: Array) -> Array:
        return self.tree.grow(memory, step, state, action, context)

    def action_probs(self, memory: Array, step: Array, state: Array) -> Array:
        return certain(self.actions[self.tree.history_index(memory, step, state)], self.tree.shape[1])


def plan_exact(tables: Tables, cap: float = jnp.inf) -> tuple[Array, TreePolicy]:
    """The optimistic value of Eq. 8 and its policy; with radius 0, V* and an optimal policy.

    Line 7 of Algorithm 4 clips values at H before the step before reads them: pass that as `cap`. Actions
    are chosen on, and the result is, the value before clipping.
    """
    tree = HistoryTree.of(tables)
    sigmas = tree.aggregate(tables.initial_sigma, tables.features, tables.alpha)
    radii = tree.aggregate(tables.initial_radius, tables.radius, tables.alpha)
    values, actions = None, []
    for step in reversed(range(tables.horizon)):
        q = _context_values(tables, tree, step, None if values is None else jnp.minimum(values, cap))
        action_values = optimistic_values(q, sigmas[step], radii[step], tables.temperature)
        values = largest(action_values, 1)
        actions.append(first_largest(action_values, 1).ravel())
    return action_values.max(), TreePolicy(tree, jnp.concatenate(actions[::-1]))


def context_tree(tables: Tables) -> list[Array]:
    """The context probabilities after every past: [X, P] for each step."""
    sigmas = HistoryTree.of(tables).aggregate(tables.initial_sigma, tables.features, tables.alpha)
    return [context_probs(sigma.T, tables.temperature).T for sigma in sigmas]


def evaluate_exact(tables: Tables, policy: Policy, contexts: list[Array]) -> Array:
    """V^π. `contexts` is `context_tree(tables)`, which many policies can share."""
    tree = HistoryTree.of(tables)
    values = None
    for step, action_probs in reversed(list(enumerate(_action_tree(tree, policy)))):
        action_values = total(contexts[step] * _context_values(tables, tree, step, values), 2)
        values = total(action_probs * action_values, 1)
    assert values is not None
    return values[0, 0]


def _context_values(tables: Tables, tree: HistoryTree, step: int, next_values: Array | None) -> Array:
    """Q of line 6, [S, A, X, P], from the values [S, P'] of the next step, if there is one."""
    reward = tree.rows(tables.reward, step)
    shape = (*reward.shape, tree.pasts[step])
    if next_values is None:
        return jnp.broadcast_to(reward[..., None], shape)
    return reward[..., None] + expect_next(
        tree.rows(tables.transition, step), next_values.reshape(-1, *shape)
    )


def _action_tree(tree: HistoryTree, policy: Policy) -> list[Array]:
    """The policy's probabilities in every history: [S, A, P] for each step."""
    _, num_actions, num_contexts = tree.shape

    def action_probs(memory: Any, step: Array, state: Array) -> Array:
        return jnp.asarray(policy.action_probs(memory, step, state))

    choose = jax.vmap(jax.vmap(action_probs, (0, None, None), 1), (None, None, 0))
    remember = jax.vmap(jax.vmap(policy.remember, (0, None, None, None, None)), (None, None, 0, 0, 0))
    memories: Any = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], policy.first_memory())
    levels = []
    for step in range(tree.horizon):
        states = tree.states(step)
        levels.append(choose(memories, jnp.int32(step), states))
        if step + 1 < tree.horizon:
            branches = jnp.meshgrid(states, jnp.arange(num_actions), jnp.arange(num_contexts), indexing="ij")
            grown = remember(memories, jnp.int32(step), *[branch.ravel() for branch in branches])
            memories = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), grown)
    return levels
