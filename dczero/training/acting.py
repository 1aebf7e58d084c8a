"""An agent plays one episode. The environment's state stays here; the agent gets observations only."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import rlax
from jax import Array

from dczero.agents.agent import Agent, Edge, Node
from dczero.agents.ensemble import Box, Members
from dczero.networks.percept import Percept, perceive
from dczero.training.search import Root, decide
from envs.dcmdp import Environment, Feedback, State, episode_keys


class Weights(NamedTuple):
    model: Any
    members: Members | None


class Memory(NamedTuple):
    """What an agent carries from step to step."""

    stack: Percept  # [L], the newest last
    box: Box | None
    digest: Array | None  # of the observations before the stack, for a recurrent agent


class Episode(NamedTuple):
    """What the replay stores. Each field starts with [H]."""

    percept: Percept
    action: Array
    feedback: Feedback
    policy_target: Array  # [H, A]
    value_target: Array
    oracle: Array | None = None  # [H, M], the true σ; only with `agent.sigma=oracle`


class Trace(NamedTuple):
    """What only the evaluator sees. Each field starts with [H]."""

    logits: Array  # [H, X], the environment's
    box: Box | None
    value: Array
    optimism_gap: Array


def play_episode(
    env: Environment, agent: Agent, weights: Weights, key: Array, explore: Array
) -> tuple[Episode, Trace]:
    """With `explore` false there is no noise and the box has no width."""
    agent, config = agent.believing(weights.members), agent.config

    def step(carry: tuple[State, Memory], draws: tuple[Array, ...]) -> tuple[tuple[State, Memory], Any]:
        (state, memory), (step_key, search_key, at_random, random_action) = carry, draws
        oracle = state.sigma if config.agent.sigma == "oracle" else None
        if oracle is not None:
            memory = memory._replace(box=Box(oracle, jnp.zeros_like(oracle)))
        root = plant_root(agent, weights, memory, explore)
        decision = decide(search_key, config.search, root, explore)
        action = jnp.where(explore & at_random, random_action, decision.action)
        moved, feedback = env.step(step_key, state, action)

        edge = root.expand(jnp.zeros(()), root.node, action)
        # Swaps the drawn context's Q for Q̄. That adds the optimism, and takes out the luck of the draw.
        reward = feedback.reward / env.spec.reward_bound + edge.q - edge.q_by_context[feedback.context]
        trace = Trace(env.context_logits(state), memory.box, root.value, edge.optimism_gap)
        record = _newest(memory.stack), action, feedback, decision.policy, reward, oracle, trace
        return (moved, remember(agent, weights, memory, perceive(env.observe(moved)))), record

    reset_key, step_keys, choice_keys = episode_keys(key, env.spec.horizon)
    state = env.reset(reset_key)
    memory = first_memory(agent, weights.members, perceive(env.observe(state)))
    search_keys, coin_keys, random_keys = jax.vmap(lambda key: jax.random.split(key, 3), out_axes=1)(
        choice_keys
    )
    coins = jax.vmap(lambda key: jax.random.bernoulli(key, config.actor.epsilon))(coin_keys)
    random_actions = jax.vmap(lambda key: jax.random.randint(key, (), 0, env.spec.num_actions))(random_keys)
    _, record = jax.lax.scan(step, (state, memory), (step_keys, search_keys, coins, random_actions))
    percepts, actions, feedback, policies, rewards, oracle, trace = record
    targets = value_targets(
        rewards, trace.value, feedback.valid, config.agent.discount, config.learner.td_lambda
    )
    return Episode(percepts, actions, feedback, policies, targets, oracle), trace


def first_memory(agent: Agent, members: Members | None, percept: Percept) -> Memory:
    stack = jax.tree.map(lambda part: jnp.repeat(part[None], agent.history, axis=0), percept)
    box = agent.ensemble.first_box(members) if agent.ensemble and members else None
    return Memory(stack, box, agent.first_digest())


def plant_root(agent: Agent, weights: Weights, memory: Memory, explore: Array) -> Root:
    """The position that `memory` describes, ready to be searched."""
    model, percept = agent.bind(weights.model), _newest(memory.stack)
    scene, root = model.root(memory.stack, _seen(memory.stack), memory.box, memory.digest)
    logits, value = model.predict(scene, root)
    known = None
    if agent.ensemble and weights.members:
        known = agent.ensemble.all_features(weights.members, percept), root.step

    def expand(luck: Array, node: Node, action: Array) -> Edge:
        # Binding anew: Flax refuses a module that was bound outside the search's loop.
        return agent.bind(weights.model).expand(luck, scene, node, action, explore, known)

    return Root(root, logits, value, expand)


def remember(agent: Agent, weights: Weights, memory: Memory, percept: Percept) -> Memory:
    """Takes in the next observation, which names the action and the context that led to it."""
    box, digest = memory.box, memory.digest
    if digest is not None:
        oldest, seen = jax.tree.map(lambda part: part[:1], (memory.stack, _seen(memory.stack)))
        digest = agent.bind(weights.model).digest(oldest, seen, digest)[0]
    if agent.ensemble and weights.members and box:
        before = _newest(memory.stack)
        features = agent.ensemble.features(weights.members, before, percept.last_action, percept.last_context)
        box = box.advance(features, agent.spec.alpha)
    stack = jax.tree.map(lambda old, new: jnp.concatenate([old[1:], new[None]]), memory.stack, percept)
    return Memory(stack, box, digest)


def stacked_steps(step: Array, history: int) -> Array:
    """The steps in the stack that ends at `step`, [L]. Those before the episode's start are negative."""
    return step + jnp.arange(1 - history, 1)


def value_targets(reward: Array, value: Array, valid: Array, discount: float, td_lambda: float) -> Array:
    """G_t = r_t + γ ((1 - λ) V_{t+1} + λ G_{t+1}), and r_t alone at an episode's last step. All are [H].

    With the rewards of `play_episode` and an exact model, this is Q̄_t + γλ (G_{t+1} - V_{t+1}). That form
    diverges with a learnt model: it adds up, 1 / (1 - γλ) times, any bias of a latent successor's value.
    """
    discounts = discount * jnp.append(valid[1:], False)
    return valid * rlax.lambda_returns(reward, discounts, jnp.append(value[1:], 0.0), td_lambda)


def _seen(stack: Percept) -> Array:
    return stacked_steps(stack.step[-1], len(stack.step)) >= 0


def _newest(stack: Percept) -> Percept:
    return jax.tree.map(lambda part: part[-1], stack)
