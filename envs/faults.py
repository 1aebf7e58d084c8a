"""What can go wrong at a step of an episode. Compiled code cannot raise, so it records a number."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from envs.dcmdp import Feedback, Observation, Spec
from envs.errors import InputError

# By number, from 1. The order is that of cause and effect.
_MESSAGES = (
    "the environment's observation is not finite",
    "{too_few}",
    "{who} chose {action}, but the actions are 0 to {last}",
    "{who} chose {action}, {which} is not available",
    "{who} chose {action}, which repeats an action",
    "the environment's features or logits are not finite",
    "the environment's `draw_context` gave a context that does not exist",
    "the environment's reward for {action} is not finite",
)
_FIRST_OF_AN_ACTION = 2


def step_fault(spec: Spec, seen: Observation, action: Array, logits: Array, feedback: Feedback) -> Array:
    """The number of a step's first fault, or 0."""
    found = [
        ~jnp.array([jnp.isfinite(part).all() for part in jax.tree.leaves(seen)]).all(),
        *action_faults(spec, seen.available, action),
        # A logit of -inf only rules a context out.
        ~jnp.isfinite(logits.max(-1)).all() | jnp.isnan(logits).any(),
        jnp.any((feedback.context < 0) | (feedback.context >= spec.num_contexts)),
        ~jnp.isfinite(feedback.reward),
    ]
    return jnp.argmax(jnp.array([~feedback.valid | ~jnp.array(found).any(), *found]))


def action_faults(spec: Spec, available: Any, action: Any, numpy: Any = jnp) -> tuple[Any, ...]:
    """Whether too few actions are available; and whether one is out of range, unavailable or repeated."""
    return (
        available is not None and available.sum() < spec.slate_size,
        ((action < 0) | (action >= spec.num_actions)).any(),
        available is not None and ~available[numpy.clip(action, 0, spec.num_actions - 1)].all(),
        spec.slate_size > 1 and (numpy.diff(numpy.sort(action)) == 0).any(),
    )


def too_few(spec: Spec) -> str:
    if spec.slate_size == 1:
        return "no action is available; keep one available, or end the episode there"
    return (
        f"fewer than {spec.slate_size} actions are available; keep a slate's worth, or end the episode there"
    )


def first_fault(faults: Array, actions: Array) -> Array:
    """The number, the step and the action of an episode's first fault, [2 + k], from those of its steps."""
    step = jnp.argmax(faults > 0)
    return jnp.append(jnp.stack([faults[step], step]), actions[step])


def refuse_faults(spec: Spec, faults: np.ndarray | Array, who: str) -> None:
    """Raises InputError if any of the `first_fault`s of some episodes is one."""
    rows = np.reshape(faults, (-1, 2 + spec.slate_size))
    for number, step, *chosen in rows[rows[:, 0] > 0][:1].tolist():
        action, which = (
            (f"the slate {str(chosen)[:200]}", "of which one")
            if chosen[1:]
            else (f"action {chosen[0]}", "which")
        )
        message = _MESSAGES[number - 1].format(
            who=who, action=action, which=which, last=spec.num_actions - 1, too_few=too_few(spec)
        )
        player = "" if who in message else f" of an episode that {who} played"
        raise InputError(f"at step {step}{player}, {message}")


def refuse_action(spec: Spec, available: np.ndarray | None, action: np.ndarray, step: int, who: str) -> None:
    """The same for one action on the host, before a simulator is given it."""
    for number, is_faulty in enumerate(action_faults(spec, available, action, np), _FIRST_OF_AN_ACTION):
        if is_faulty:
            refuse_faults(spec, np.append([number, step], action), who)
