"""memorax's recurrent PPO on a recommender. `recommender.py` describes its argument."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from gymnax.environments import spaces
from jax import Array
from memorax import networks
from memorax.algorithms import PPO, PPOConfig
from recommender import ENV, EPISODES, RACE, SPEC, evaluation_episodes, inputs, race, step_or_restart

from envs.dcmdp import State

SETTINGS = RACE["settings"]
ROUNDS_AT_ONCE = 4


class Recommender:
    """In gymnax's manner. All episodes end together, so `train` draws the next users once for each round."""

    def reset(self, key: Array, params: None) -> tuple[Array, tuple[State, State]]:
        state = ENV.reset(key)
        return inputs(state), (state, state)

    def step(self, key: Array, states: tuple[State, State], action: Array, params: None) -> Any:
        state, reward, ended = step_or_restart(key, states[0], action, states[1])
        return inputs(state), (state, states[1]), SETTINGS["reward_scale"] * reward, ended, {}

    def action_space(self, params: None) -> Any:
        return spaces.Discrete(SPEC.num_actions)


def network(head: nn.Module) -> Any:
    width = SETTINGS["width"]
    torso = networks.RNN(cell=nn.GRUCell(width))
    encoder = networks.FeatureExtractor(networks.MLP(width))
    return networks.Network(feature_extractor=encoder, torso=torso, head=head)


def main() -> None:
    episodes = SETTINGS["episodes"]
    config = PPOConfig(
        name="ppo",
        num_envs=episodes,
        num_eval_envs=EPISODES,
        num_steps=SPEC.horizon,
        gamma=SETTINGS["discount"],
        gae_lambda=SETTINGS["gae_lambda"],
        num_minibatches=SETTINGS["minibatches"],
        update_epochs=SETTINGS["epochs"],
        normalize_advantage=True,
        clip_coef=0.2,
        clip_vloss=False,
        ent_coef=SETTINGS["entropy_weight"],
        vf_coef=0.5,
    )
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(SETTINGS["learning_rate"]))
    actor = network(networks.heads.Categorical(SPEC.num_actions))
    agent = PPO(config, Recommender(), None, actor, network(networks.heads.VNetwork()), optimiser, optimiser)
    key, state = agent.init(jax.random.key(RACE["seed"]))
    # A weakly typed counter would make the second call compile again.
    carried = [(key, jax.tree.map(lambda part: part.astype(part.dtype), state))]

    @jax.jit
    def rounds(carry: Any) -> Any:
        def one_round(carry: Any, _: None) -> tuple[Any, None]:
            key, users_key = jax.random.split(carry[0])
            fresh = jax.vmap(ENV.reset)(jax.random.split(users_key, episodes))
            state = carry[1].replace(env_state=(carry[1].env_state[0], fresh))
            return agent.train(key, state, config.batch_size)[:2], None

        return jax.lax.scan(one_round, carry, length=ROUNDS_AT_ONCE)[0]

    def train() -> int:
        carried.append(jax.block_until_ready(rounds(carried.pop())))
        return ROUNDS_AT_ONCE * config.batch_size

    @jax.jit
    def mean_return(weights: Any) -> Array:
        def step(carry: Any, keys: Array) -> tuple[Any, Array]:
            states, memory = carry
            first = (states.step == 0)[:, None]
            unused = jnp.zeros((EPISODES, 1))
            seen = jax.vmap(inputs)(states)[:, None]
            memory, (policy, _) = actor.apply(weights, seen, first, unused, unused, first, memory)
            states, feedback = jax.vmap(ENV.step)(keys, states, policy.logits[:, 0].argmax(-1))
            return (states, memory), feedback.reward

        states, keys = evaluation_episodes()
        return jax.lax.scan(step, (states, actor.initialize_carry((EPISODES, None))), keys)[1].sum(0).mean()

    race(train, lambda: float(mean_return(carried[0][1].actor_params)))


if __name__ == "__main__":
    main()
