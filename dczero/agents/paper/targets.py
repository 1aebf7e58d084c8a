"""The value's targets (Algorithm 3, line 6): pure functions of some episodes and the current weights."""

import functools

import chex
import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.paper.model import LatentModel, Weights, even_share, positions_at_once
from dczero.agents.paper.replay import Episodes, recall_episode, recall_memory
from dczero.agents.paper.search import plant_root


def value_targets(model: LatentModel, weights: Weights, episodes: Episodes) -> Array:
    """The λ-returns, [N, H], over the rewards r + Q̄ - Qₓ, where x is the context that was drawn.

    The extra term adds the optimism, and takes out the noise of the draw. Without an ensemble it is 0.
    Without `learner.cancel_luck` it is the optimism alone.
    """
    (count, horizon) = episodes.valid.shape
    config = model.config
    slots = jnp.arange(count)
    at_once = positions_at_once(model)
    recalled = jax.vmap(lambda slot: recall_episode(model, weights, episodes, slot))(slots)

    def reward_and_value(slot: Array, step: Array) -> tuple[Array, Array]:
        root = plant_root(
            model, weights, recall_memory(model, episodes, recalled, slot, step), jnp.bool_(True)
        )
        reward = episodes.reward[slot, step] / model.spec.reward_bound
        if model.ensemble:
            edge = root.edge(episodes.action[slot, step], jnp.zeros(()))
            drawn = edge.q_by_context[episodes.context[slot, step]]
            reward += edge.q - drawn if config.learner.cancel_luck else edge.optimism_gap
        return reward, root.value

    def of_block(block: tuple[Array, Array]) -> tuple[Array, Array]:
        return jax.vmap(jax.vmap(reward_and_value, (None, 0)), (0, None))(*block)

    # A block is some whole episodes or, if one is too long, some of its steps. Its steps share a fixed slate.
    slot_rows = slots.reshape(-1, even_share(count, at_once // horizon))
    step_rows = jnp.arange(horizon).reshape(-1, even_share(horizon, at_once))
    blocks = jnp.repeat(slot_rows, len(step_rows), axis=0), jnp.tile(step_rows, (len(slot_rows), 1))
    reward, value = (part.reshape(count, horizon) for part in jax.lax.map(of_block, blocks))
    returns = functools.partial(
        lambda_returns, discount=config.agent.discount, td_lambda=config.learner.td_lambda
    )
    return jax.vmap(returns)(reward, value, episodes.valid, episodes.terminated)


def lambda_returns(
    reward: Array, value: Array, valid: Array, terminated: Array, discount: float, td_lambda: float
) -> Array:
    """G_t = r_t + γ ((1 - λ) V_{t+1} + λ G_{t+1}), and r_t alone at an episode's last step. All are [H].

    A truncation is no ending, so there G_t = r_t + γ V_{t+1}.

    With the rewards above and an exact model, this is Q̄_t + γλ (G_{t+1} - V_{t+1}). That form diverges
    with a learnt model: it adds up, 1 / (1 - γλ) times, any bias of a latent successor's value.
    """
    import rlax  # half a second, which a command that only plays need not spend

    chex.assert_rank(reward, 1)
    chex.assert_equal_shape([reward, value, valid, terminated])
    discounts = discount * (valid & ~terminated)
    lambdas = td_lambda * jnp.append(valid[1:], False)
    return valid * rlax.lambda_returns(reward, discounts, jnp.append(value[1:], 0.0), lambdas)
