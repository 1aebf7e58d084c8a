"""Gumbel MuZero's search for one position, and the memory of an episode from which it starts."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import mctx
from jax import Array

from dczero.agents.paper.config import SearchConfig
from dczero.agents.paper.ensemble import Box, Event
from dczero.agents.paper.model import AtRoot, Edge, LatentModel, Node, Step, Weights
from dczero.agents.paper.waves import VISIT_OFFSET, Expansion, search_in_waves
from dczero.nets.slate import Slate, pick, read_slate
from envs.dcmdp import Observation


class Root(NamedTuple):
    node: Node
    logits: Array  # [A]
    value: Array  # []
    available: Array | None  # [A]
    edge: Callable[[Array, Array], Edge]  # the root's own, from an action and a uniform draw
    expand: Callable[[Node, Array, Array], Edge]  # the same for a node below the root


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


class _Child(NamedTuple):
    node: Node
    optimism_gap: Array  # [], of the edge that leads to it


def _grow_tree(key: Array, config: SearchConfig, root: Root, explore: Array, draws: Array) -> Decision:
    def expand_root(action: Array) -> Expansion:
        return _as_expansion(root.edge(action, draws[0]))

    def expand(parent: _Child, action: Array) -> Expansion:
        return _as_expansion(root.expand(parent.node, action, draws[parent.node.step - root.node.step]))

    start = mctx.RootFnOutput(prior_logits=root.logits, value=root.value, embedding=None)
    searched = search_in_waves(key, config, start, root.available, explore.astype(float), expand_root, expand)
    return Decision(searched.action, searched.policy, searched.child.optimism_gap)


def _as_expansion(edge: Edge) -> Expansion:
    # An edge keeps one child, but Q̄ covers all contexts. This reward makes the first backup equal Q̄,
    # and leaves to deeper ones only the correction of that child's value.
    output = mctx.RecurrentFnOutput(
        reward=edge.q - edge.discount * edge.child_value,
        discount=edge.discount,
        prior_logits=edge.child_logits,
        value=edge.child_value,
    )
    return output, _Child(edge.child, edge.optimism_gap)


def _one_ply(key: Array, config: SearchConfig, root: Root, explore: Array, draw: Array) -> Decision:
    """What the tree does when it visits each considered action once, but with all expanded side by side."""
    count = len(root.logits)
    available = jnp.ones(count, bool) if root.available is None else root.available
    noise = explore * jax.random.gumbel(key, (count,))
    considered = jnp.arange(count)
    if count > config.considered_actions and not config.every_action:
        considered = jax.lax.top_k(root.logits + noise, config.considered_actions)[1]
    edges = jax.vmap(lambda action: root.edge(action, draw))(considered)
    # An action that was not considered is taken to be as good as the prior's choice among those that were.
    usual = jnp.sum(jax.nn.softmax(root.logits[considered]) * edges.q)
    q = jnp.where(available, jnp.full(count, usual).at[considered].set(edges.q), -jnp.inf)
    improved = root.logits + (VISIT_OFFSET + 1) * config.value_scale * (q - q.max())
    best = jnp.argmax((improved + noise)[considered])
    return Decision(considered[best], jax.nn.softmax(improved), edges.optimism_gap[best])


class Memory(NamedTuple):
    stack: Step  # [L], the newest last
    slate: Slate  # the newest
    box: Box | None
    recurrent_state: Array | None  # of the steps before the stack


def first_memory(model: LatentModel, weights: Weights, observation: Observation) -> Memory:
    observation, oracle = split_oracle(model, observation)
    slate = read_slate(observation)
    stack = jax.tree.map(lambda part: jnp.repeat(part[None], model.history, 0), _as_step(observation, slate))
    box = model.ensemble.first_box(weights.ensemble) if model.ensemble and weights.ensemble else None
    numbers = jnp.arange(1 - model.history, 1)
    return Memory(stack._replace(number=numbers), slate, oracle or box, model.first_recurrent_state())


def remember(model: LatentModel, weights: Weights, memory: Memory, observation: Observation) -> Memory:
    """Takes in the next observation, which names the action and the context that led to it."""
    observation, oracle = split_oracle(model, observation)
    slate = read_slate(observation)
    box = memory.box
    recurrent_state = memory.recurrent_state
    if recurrent_state is not None:
        oldest = jax.tree.map(lambda part: part[:1], memory.stack)
        recurrent_state = model.bound(weights.model).recurrent_states(oldest, recurrent_state)[0]
    taken = _as_step(observation, memory.slate)
    if model.ensemble and weights.ensemble and box:
        event = Event(memory.stack.shared[-1], taken.last_item, taken.last_context)
        box = box.advance(model.ensemble.features(weights.ensemble, event), model.spec.alpha)
    newest = taken if model.slate_changes else _as_step(observation, slate)
    stack = jax.tree.map(lambda old, new: jnp.concatenate([old[1:], new[None]]), memory.stack, newest)
    return Memory(stack, slate, oracle or box, recurrent_state)


def plant_root(model: LatentModel, weights: Weights, memory: Memory, explore: Array) -> Root:
    """The position that `memory` describes, ready to be searched."""
    bound = model.bound(weights.model)
    ensemble = model.ensemble
    members = weights.ensemble
    slate = bound.encode(memory.slate)
    root = root_node(bound, memory)

    def ask_ensemble(action: Array) -> AtRoot | None:
        if not (ensemble and members):
            return None
        shared = memory.stack.shared[-1]
        item = pick(memory.slate, action)
        contexts = jnp.arange(model.spec.num_contexts)
        features = jax.vmap(lambda context: ensemble.features(members, Event(shared, item, context)))(
            contexts
        )
        return AtRoot(features, ensemble.action_logits(members, shared, item))

    def expand(node: Node, action: Array, draw: Array, at_root: AtRoot | None = None) -> Edge:
        # Binding anew: Flax refuses a module that was bound outside the search's loop.
        return model.bound(weights.model).expand(slate, node, action, draw, explore, at_root)

    def edge(action: Array, draw: Array) -> Edge:
        return expand(root, action, draw, ask_ensemble(action))

    return Root(root, *bound.predict(slate, root), memory.slate.available, edge, expand)


def root_node(bound: LatentModel, memory: Memory) -> Node:
    return Node(bound.represent(memory.stack, memory.recurrent_state), memory.stack.number[-1], memory.box)


def split_oracle(model: LatentModel, observation: Observation) -> tuple[Observation, Box | None]:
    """An oracle plays in an `envs.dcmdp.RevealedEnv`. Its box is the σ that this shows, with no width."""
    if not model.config.agent.is_oracle:
        return observation, None
    shared, sigma = jnp.split(
        observation.shared, [observation.shared.shape[-1] - model.spec.num_features], -1
    )
    return observation._replace(shared=shared), Box(sigma, jnp.zeros_like(sigma))


def _as_step(observation: Observation, taken_from: Slate) -> Step:
    action, context, number = (jnp.asarray(part, jnp.int32) for part in observation[3:6])
    return Step(observation.shared, pick(taken_from, action), context, number)
