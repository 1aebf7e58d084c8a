"""What the tree costs beside the networks that it calls."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from dczero.agents.muzero.agent import MuZeroAgent
from dczero.agents.muzero.memory import plant_root
from dczero.agents.muzero.search import decide
from dczero.programs import compiler_options

from .rows import Row, row
from .trainers import in_turns, new_trainer


def search_against_networks() -> list[Row]:
    """The networks alone do the root and as many expansions, one after another, with no tree."""
    trainer = new_trainer("attraction")
    agent, env, explore = trainer.agent, trainer.env, jnp.bool_(True)
    assert isinstance(agent, MuZeroAgent)
    search = agent.config.search
    weights = jax.tree.map(lambda part: part[0], jax.device_get(trainer.init().weights))
    keys = jax.random.split(jax.random.key(0), (50, trainer.episodes))
    memories = jax.jit(
        jax.vmap(jax.vmap(lambda key: agent.first_memory(weights, env.observe(env.reset(key)))))
    )(keys)

    def with_tree(weights: Any, key: jax.Array, memory: Any) -> Any:
        return decide(key, search, plant_root(agent.model, weights, memory, explore), explore)

    def without_tree(weights: Any, key: jax.Array, memory: Any) -> Any:
        root = plant_root(agent.model, weights, memory, explore)

        def expand(node: Any, draw: jax.Array) -> tuple[Any, Any]:
            edge = root.expand(node, jnp.argmax(node.latent[: env.spec.num_actions]), draw)
            return edge.child, (edge.q, edge.child_logits, edge.child_value)

        return (
            root.logits,
            root.value,
            jax.lax.scan(expand, root.node, jax.random.uniform(key, (search.simulations,)))[1],
        )

    def compiled(move: Callable[..., Any]) -> Callable[[], Any]:
        def moves(weights: Any, keys: jax.Array, memories: Any) -> Any:
            with jax.default_matmul_precision("highest"):
                return jax.lax.map(
                    lambda each: jax.vmap(move, (None, 0, 0))(weights, *each), (keys, memories)
                )

        program = jax.jit(moves, compiler_options=compiler_options(False))
        return lambda: program(weights, keys, memories)

    tree, alone = in_turns([compiled(with_tree), compiled(without_tree)], 51)
    note = f"{keys.size / tree:,.0f} against {keys.size / alone:,.0f} moves/s"
    return [row("search's speed over its networks' alone", 100 * alone / tree, "%", 85, note=note)]
