"""Dense layers as plain trees of arrays, which trace several times faster than modules.

`squash` gives a scale on which a network can read and give a fine of a thousand beside cents. A *scorer*
reads a state and scores each of several rows, such as the actions, with shared weights.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

Layer = dict[str, Array]
_POOL = 2**17
LINEAR_RANGE = 2.0
MOST_ROWS_FOR_TWO_LAYERS = 128


class Draws:
    """Normal draws for first weights. They are cut from a few large ones, since each is slow to compile."""

    def __init__(self, key: Array) -> None:
        self._key, self._pool, self._used = key, jnp.zeros(0), 0

    def __call__(self, *shape: int) -> Array:
        size = math.prod(shape)
        if self._used + size > len(self._pool):
            self._key, key = jax.random.split(self._key)
            self._pool, self._used = jax.random.normal(key, (max(size, _POOL),)), 0
        self._used += size
        return self._pool[self._used - size : self._used].reshape(shape)


def new_layer(draw: Draws, inputs: int, outputs: int, gain: float = 1.0, bias: float = 0.0) -> Layer:
    """Inputs of size 1 give outputs of size `gain`, around biases of size `bias`."""
    return {"kernel": gain / max(inputs, 1) ** 0.5 * draw(inputs, outputs), "bias": bias * draw(outputs)}


def dense(layer: Layer, inputs: Array) -> Array:
    return inputs @ layer["kernel"] + layer["bias"]


def new_mlp(draw: Draws, sizes: Sequence[int]) -> list[Layer]:
    """`sizes` runs from the inputs to the outputs, which start at 0."""
    *hidden, last = itertools.pairwise(sizes)
    return [*(new_layer(draw, *pair, 2**0.5, 0.3) for pair in hidden), new_layer(draw, *last, 0.0)]


def mlp(layers: Sequence[Layer], inputs: Array) -> Array:
    for layer in layers[:-1]:
        inputs = jnp.maximum(dense(layer, inputs), 0.0)
    return dense(layers[-1], inputs)


def squash(values: Array) -> Array:
    """Nearly the identity within the linear range, and logarithmic beyond. `arcsinh` itself is slower."""
    size = jnp.minimum(jnp.abs(values) / LINEAR_RANGE, 1e15)
    return LINEAR_RANGE * jnp.sign(values) * jnp.log(size + jnp.sqrt(size * size + 1))


def stretch(outputs: Array) -> Array:
    """The inverse of `squash`."""
    grown = jnp.exp(jnp.clip(outputs / LINEAR_RANGE, -30, 30))
    return LINEAR_RANGE * (grown - 1 / grown) / 2


def slope(values: Array) -> Array:
    """Of `stretch`, where it gives `values`."""
    return jnp.hypot(1.0, values / LINEAR_RANGE)


def new_trunk(draw: Draws, sizes: list[int]) -> list[Any]:
    return [new_layer(draw, *pair, 2**0.5, 0.05) for pair in itertools.pairwise(sizes)]


def trunk(layers: list[Any], inputs: Array) -> Array:
    """Layer normalisation keeps values that learn from themselves from running away."""
    for layer in layers:
        # Centring the weights centres their outputs, at a fraction of the cost.
        hidden = dense(jax.tree.map(lambda part: part - part.mean(-1, keepdims=True), layer), inputs)
        inputs = jnp.maximum(hidden * jax.lax.rsqrt(jnp.mean(hidden**2, -1, keepdims=True) + 1e-3), 0.0)
    return inputs


def new_scorer(
    draw: Draws, state: int, rows: tuple[int, int], outputs: tuple[int, int], width: int, indices: int
) -> dict[str, Any]:
    """For `rows`, [N, P], with so many `outputs` for the state and for each row. All start at 0.

    `indices` is the number of actions if only its index tells one apart, and otherwise 0.
    """
    hidden = [width] * (1 + (rows[0] <= MOST_ROWS_FOR_TWO_LAYERS))
    scorer = {
        "trunk": new_trunk(draw, [state, 2 * width, 2 * width]),
        "state": new_layer(draw, 2 * width, outputs[0], 0.0),
        "mixing": new_layer(draw, 2 * width, 2 * width, 0.7),
        "row": new_layer(draw, rows[1], width, bias=0.3),
        "head": new_mlp(draw, [*hidden, outputs[1]]),
        "skip": jnp.zeros((rows[1], outputs[1])),
    }
    return scorer | ({"index": 0.7 * draw(indices, width)} if indices else {})


def score(scorer: Any, state: Array, rows: Array, index: Array) -> tuple[Array, Array]:
    """From [S] and [..., P] to the outputs of the state and of each row. `index` broadcasts against the rows.

    The state scales a row's hidden units as well as shifting them, since what an action is worth is so often
    a product of the two.
    """
    summary, hidden = trunk(scorer["trunk"], state), dense(scorer["row"], rows)
    if "index" in scorer:
        hidden += scorer["index"][index]
    gain, shift = jnp.split(dense(scorer["mixing"], summary), 2)
    # As one list of rows: a CPU sums the gradient over several axes ten times as slowly.
    hidden = jnp.maximum(hidden.reshape(-1, len(gain)) * (1 + gain) + shift, 0.0)
    outputs = mlp(scorer["head"], hidden).reshape(*rows.shape[:-1], -1) + rows @ scorer["skip"]
    return dense(scorer["state"], summary), outputs
