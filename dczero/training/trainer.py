"""Compiles acting and learning once, for all seeds and devices. Every array here starts with [seeds]."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from dczero.agents import build_agent
from dczero.agents.agent import Agent
from dczero.config.train import TrainConfig
from dczero.training.acting import Episode, Weights, play_episode
from dczero.training.diagnostics import diagnose
from dczero.training.keys import Stream, stream_key
from dczero.training.learning import BATCH_AXIS, Learner, LearnerState, Losses
from envs.dcmdp import Environment
from envs.errors import InputError

SEED_AXIS = "seed"


class Trainer:
    def __init__(self, config: TrainConfig, env: Environment) -> None:
        self.config, self.env = config, env
        self.agent = build_agent(config, env.spec)
        self.learner = Learner(self.agent)
        self.mesh = Mesh(arrange_devices(self.agent, jax.devices()), (SEED_AXIS, BATCH_AXIS))
        # A CPU is fastest with one seed's data in its cache; an accelerator with all at once.
        self.seeds_take_turns = self.mesh.devices.flat[0].platform == "cpu"
        self.seeds = np.array(config.seeds, np.int32)
        self.compiled_init = self._compile(
            self._init,
            per_seed=1,
            shared=0,
            outputs=P(SEED_AXIS),
            compiler_options={"xla_backend_optimization_level": 0},
        )
        self.compiled_play = self._compile(self._play, per_seed=2, shared=3, outputs=(P(SEED_AXIS), P()))
        self.compiled_learn = self._compile(self._learn, 3, 1, outputs=(P(SEED_AXIS), P()), donate_argnums=0)

    def init(self) -> LearnerState:
        return self.compiled_init(self._spread(self.seeds))

    def state_shapes(self) -> LearnerState:
        return self.compiled_init.eval_shape(self.seeds)

    def place(self, tree: Any) -> Any:
        """Spreads whole arrays over the devices, however many there were when they were saved."""
        # A copy: the state is donated, and a CPU would otherwise share NumPy's memory.
        return jax.tree.map(lambda part: self._spread(part).copy(), tree)

    def iterate(self, state: LearnerState, iteration: int) -> tuple[LearnerState, dict[str, np.ndarray]]:
        """One pass of Algorithm 3's loop. `state` is donated, and cannot be used again."""
        first = iteration * self.config.actor.episodes
        episodes, measures = self._play_batch(state.weights, self.seeds, Stream.ACTING, first)
        state, losses = self.compiled_learn(state, episodes, self._spread(self.seeds), np.uint32(iteration))
        return state, {"train_return": np.asarray(measures["return"]).mean(1)} | jax.device_get(losses)

    def evaluate(
        self,
        weights: Weights,
        episodes: int,
        stream: Stream,
        seed: int = 0,
        report: Callable[[int], None] | None = None,
    ) -> dict[str, np.ndarray]:
        """`diagnose` of each episode, [seeds, episodes]. All seeds play the same episodes."""
        batches = []
        for first in range(0, episodes, self.config.actor.episodes):
            _, measures = self._play_batch(weights, np.full_like(self.seeds, seed), stream, first)
            batches.append(jax.device_get(measures))
            if report:
                report(min(first + self.config.actor.episodes, episodes))
        return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1)[:, :episodes], *batches)

    def _play_batch(
        self, weights: Weights, seeds: np.ndarray, stream: Stream, first: int
    ) -> tuple[Episode, Any]:
        # Training and evaluation differ only in run-time values, so they share one compiled program.
        explore = np.bool_(stream == Stream.ACTING)
        return self.compiled_play(
            weights, self._spread(seeds), np.uint32(stream), np.uint32(first % 2**32), explore
        )

    def _spread(self, array: np.ndarray) -> Array:
        sharding = NamedSharding(self.mesh, P(SEED_AXIS))
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    def _init(self, seed: Array) -> LearnerState:
        return self.learner.init(self.env, stream_key(seed, Stream.INIT, 0))

    def _play(
        self, weights: Weights, seed: Array, stream: Array, first: Array, explore: Array
    ) -> tuple[Episode, Any]:
        def play(number: Array) -> tuple[Episode, dict[str, Array]]:
            episode, trace = play_episode(
                self.env, self.agent, weights, stream_key(seed, stream, number), explore
            )
            return episode, diagnose(self.agent.believing(weights.members), episode, trace)

        numbers = first + jnp.arange(self.config.actor.episodes, dtype=jnp.uint32)
        share = numbers.reshape(self.mesh.shape[BATCH_AXIS], -1)[jax.lax.axis_index(BATCH_AXIS)]
        return jax.lax.all_gather(jax.vmap(play)(share), BATCH_AXIS, tiled=True)

    def _learn(
        self, state: LearnerState, episodes: Episode, seed: Array, iteration: Array
    ) -> tuple[LearnerState, Losses]:
        state, losses = self.learner.learn(stream_key(seed, Stream.LEARNING, iteration), state, episodes)
        # The last update can ruin the weights while every loss is still finite.
        norm = {"weight_norm": optax.tree.norm(state.weights)}
        return state, {f"{name}_loss": loss for name, loss in losses.items()} | norm

    def _compile(
        self, function: Callable[..., Any], per_seed: int, shared: int, outputs: Any, **options: Any
    ) -> Any:
        """Runs `function` for every seed. Its first `per_seed` arguments have a seed axis."""

        def local_seeds(*arguments: Any) -> Any:
            def one_seed(own: Any) -> Any:
                # GPUs and TPUs round products to 3 digits by default. A value near 100 would then be off by
                # more than the gap between two actions.
                with jax.default_matmul_precision("highest"):
                    return function(*own, *arguments[per_seed:])

            if self.seeds_take_turns:
                return jax.lax.map(one_seed, arguments[:per_seed])
            return jax.vmap(one_seed)(arguments[:per_seed])

        inputs = (P(SEED_AXIS),) * per_seed + (P(),) * shared
        sharded = jax.shard_map(
            local_seeds, mesh=self.mesh, in_specs=inputs, out_specs=P(SEED_AXIS), check_vma=False
        )
        in_shardings, out_shardings = jax.tree.map(
            lambda spec: NamedSharding(self.mesh, spec), (inputs, outputs)
        )
        return jax.jit(sharded, in_shardings=in_shardings, out_shardings=out_shardings, **options)


def arrange_devices(agent: Agent, devices: Sequence[Any]) -> np.ndarray:
    """Spreads the seeds as far as they divide evenly; the devices left over split each seed's batches."""
    config = agent.config
    across = math.gcd(len(config.seeds), len(devices))
    within = len(devices) // across
    sizes = {"actor.episodes": config.actor.episodes, "learner.batch_size": config.learner.batch_size}
    if agent.ensemble:
        sizes["ensemble.batch_size"] = config.ensemble.batch_size
    for key, size in sizes.items():
        if size % within:
            raise InputError(
                f"{key} ({size}) must be a multiple of {within} to run {len(config.seeds)} seeds on "
                f"{len(devices)} devices; change it, or use a multiple of {len(devices)} seeds"
            )
    return np.array(devices).reshape(across, within)
