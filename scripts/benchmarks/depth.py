"""The *serial depth*: the loop steps that a program runs one after another, which an accelerator pays for.

The program is traced as for an accelerator, and then run with a counter in each of its loops. A scan by
halves has no loop, and does not count.
"""

from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
from jax import Array

from dczero.core.agent import BATCH_AXIS
from dczero.core.rollout import agent_actor, at_every_step, play_episode

from .rows import Row, row
from .trainers import new_trainer

_AGENTS = {
    "default": ("default",),
    "ppo": ("default", "agent.name=ppo"),
    "the paper's recipe": ("attraction",),
}
_ITERATIONS = 4


def serial_depths() -> list[Row]:
    """On Attraction."""
    rows = []
    for label, config in _AGENTS.items():
        playing, learning = _depths(*config)
        note = f"the mean of the first {_ITERATIONS}; playing has {playing:,}"
        rows.append(
            row(f"{label}: serial depth of an iteration's learning", learning, "steps", None, note=note)
        )
    return rows


def _depths(*config: str) -> tuple[int, float]:
    trainer = new_trainer(*config)
    agent = trainer.agent
    env = trainer.env
    key = jax.random.key(0)

    def play(weights: Any, key: Array) -> Any:
        actor = agent_actor(env, agent, weights, jnp.bool_(True))
        return jax.vmap(lambda key: play_episode(env, actor, key)[0])(jax.random.split(key, trainer.episodes))

    def learn(weights: Any, state: Any, episodes: Any, key: Array) -> Any:
        on_one_device = jax.vmap(
            lambda: agent.learn(weights, state, at_every_step(episodes), key)[:2],
            axis_size=1,
            axis_name=BATCH_AXIS,
        )
        return jax.tree.map(lambda part: part[0], on_one_device())

    learnt = jax.tree.map(lambda part: part[0], tuple(trainer.init()))
    depths = []
    play = jax.jit(counted(play))
    learn = jax.jit(counted(learn))
    for own in jax.random.split(key, _ITERATIONS):
        playing, episodes = play(learnt[0], own)
        learning, learnt = learn(*learnt, episodes, own)
        depths.append(int(learning))
    return int(playing), sum(depths) / len(depths)


def counted(function: Callable[..., Any]) -> Any:
    """The same, but it gives its depth before its result."""

    def run(*arguments: Any) -> tuple[Array, Any]:
        with mock.patch("jax.default_backend", lambda: "gpu"):
            program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        depth, results = _run(program, jnp.int32(0), jax.tree.leaves(arguments))
        return depth, jax.tree.unflatten(jax.tree.structure(shapes), results)

    return run


def _run(program: Any, depth: Array, inputs: Sequence[Any]) -> tuple[Array, list[Any]]:
    """Of a closed jaxpr."""
    known = dict(
        zip([*program.jaxpr.constvars, *program.jaxpr.invars], [*program.consts, *inputs], strict=True)
    )

    def read(variables: Sequence[Any]) -> list[Any]:
        return [each.val if hasattr(each, "val") else known[each] for each in variables]

    for equation in program.jaxpr.eqns:
        depth, outputs = _step(equation, depth, read(equation.invars))
        known |= zip(equation.outvars, outputs, strict=True)
    return depth, read(program.jaxpr.outvars)


def _step(equation: Any, depth: Array, inputs: list[Any]) -> tuple[Array, Sequence[Any]]:
    name = equation.primitive.name
    given = equation.params
    if name == "scan":
        fixed = given["num_consts"]
        end = given["num_consts"] + given["num_carry"]

        def turn(carry: Any, row: list[Any]) -> Any:
            depth, outputs = _run(given["jaxpr"], carry[0], [*inputs[:fixed], *carry[1], *row])
            return (depth, outputs[: end - fixed]), outputs[end - fixed :]

        (depth, last), rows = jax.lax.scan(
            turn, (depth, inputs[fixed:end]), inputs[end:], given["length"], given["reverse"]
        )
        turns = given["length"] // (given["unroll"] or given["length"] + 1)  # one that is unrolled has fewer
        return depth + turns, [*last, *rows]
    if name == "while":
        fixed = given["cond_nconsts"]
        end = given["cond_nconsts"] + given["body_nconsts"]

        # Under `vmap` the condition has an entry for each member, and those that have finished stay put.
        def goes_on(carry: Any) -> Array:
            return _run(given["cond_jaxpr"], depth, [*inputs[:fixed], *carry[1]])[1][0]

        def body(carry: Any) -> Any:
            depth, moved = _run(given["body_jaxpr"], carry[0] + 1, [*inputs[fixed:end], *carry[1]])
            moves = goes_on(carry)
            kept = (
                jnp.where(jnp.expand_dims(moves, range(moves.ndim, jnp.ndim(old))), new, old)
                for new, old in zip(moved, carry[1], strict=True)
            )
            return depth, list(kept) if moves.ndim else moved

        return jax.lax.while_loop(lambda carry: goes_on(carry).any(), body, (depth, inputs[end:]))
    if name == "cond":
        branches = [lambda own=own: _run(own, depth, inputs[1:]) for own in given["branches"]]
        return jax.lax.switch(inputs[0], branches)
    for inner in given.get("jaxpr"), given.get("call_jaxpr"), given.get("call"):
        if hasattr(inner, "consts"):
            return _run(inner, depth, inputs)
    outputs = equation.primitive.bind(*inputs, **given)
    return depth, outputs if equation.primitive.multiple_results else [outputs]
