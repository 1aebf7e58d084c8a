"""The search for a regression's mode as one program, for an accelerator."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

Parameters = dict[str, Array]  # [B, R, P], by term
MEMORY, LINE_STEPS, TOLERANCE = 6, 8, 0.02


@jax.jit
def find_mode(
    terms: Mapping[str, Any],
    targets: Array,
    weights: Array,
    priors: Mapping[str, tuple[Array, Array, Array]],
    first: Parameters,
    iterations: int,
) -> Parameters:
    """By L-BFGS. A prior is a term's units, precision and centre. `first` and the mode are in those units."""

    def row_losses(scaled: Parameters) -> Array:
        rows = len(weights) * len(targets)
        parts = [terms[name].forward((priors[name][0] * scaled[name]).reshape(rows, -1)) for name in terms]
        logits = sum(parts[1:], parts[0]).reshape(len(weights), *targets.shape)
        return -jnp.sum(targets * jax.nn.log_softmax(logits, axis=1), axis=1)

    at_first = row_losses(first)

    def objective(scaled: Parameters) -> Array:
        # In float32, only a sum of the rows' changes is exact enough for the line search.
        total = jnp.sum(weights * (row_losses(scaled) - at_first))
        for name, (unit, precision, centre) in priors.items():
            total += precision / 2 * jnp.sum((unit * scaled[name] - centre) ** 2)
        return total

    line = optax.scale_by_zoom_linesearch(LINE_STEPS, initial_guess_strategy="one")
    solver = optax.lbfgs(memory_size=MEMORY, linesearch=line)

    def step(carry: tuple[Parameters, Any]) -> tuple[Parameters, Any]:
        scaled, state = carry
        value, slopes = optax.value_and_grad_from_state(objective)(scaled, state=state)
        moves, state = solver.update(slopes, state, scaled, value=value, grad=slopes, value_fn=objective)
        return optax.apply_updates(scaled, moves), state

    def goes_on(carry: tuple[Parameters, Any]) -> Array:
        done, slopes = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
        return (done == 0) | ((done < iterations) & (optax.tree.norm(slopes, "inf") > TOLERANCE))

    return jax.lax.while_loop(goes_on, step, (first, solver.init(first)))[0]
