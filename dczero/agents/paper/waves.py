"""Gumbel MuZero's search (Danihelka et al., 2022), with the root's actions searched side by side.

Sequential halving goes round the actions that are still in the running, and visits each once. We call such
a pass a *wave*. A visit changes only the subtree of its own action, so a wave is one simulation of mctx on a
batch of subtrees. The decisions are those of `mctx.gumbel_muzero_policy`, in fewer serial steps.

A is the number of actions, and K the number of subtrees. Nothing else has a batch axis.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mctx
import numpy as np
from jax import Array

from dczero.agents.paper.config import SearchConfig

VISIT_OFFSET = 50.0  # Gumbel MuZero's c_visit
FINALISTS = 2  # halving leaves no fewer

Expansion = tuple[mctx.RecurrentFnOutput, Any]  # an edge, and the embedding of its child


class Searched(NamedTuple):
    action: Array  # []
    policy: Array  # [A], the improved policy
    value: Array  # [], the mean of the root's own value and of all simulations' returns
    child: Any  # the embedding that the action leads to


class Tally(NamedTuple):
    """What the root knows of its actions."""

    prior: Array  # [A], the logits with their Gumbel noise; -inf where not available
    visits: Array  # [A]
    q: Array  # [A], 0 until visited


class Subtrees(NamedTuple):
    action: Array  # [K], the root's
    reward: Array  # [K]
    discount: Array  # [K]
    tree: mctx.Tree  # [K], rooted at the action's child


def search_in_waves(
    key: Array,
    config: SearchConfig,
    root: mctx.RootFnOutput,
    available: Array | None,
    gumbel_scale: Array,
    expand_root: Callable[[Array], Expansion],
    expand: Callable[[Any, Array], Expansion],
) -> Searched:
    """`expand_root` gets an action, and `expand` an embedding too. Neither may draw random numbers."""
    count = len(root.prior_logits)
    considered = min(config.considered_actions, count, config.simulations)
    schedules, widths = _schedules(config.simulations, considered, available)
    offered = jnp.ones(count, bool) if available is None else available
    logits = jnp.where(offered, root.prior_logits - root.prior_logits.max(), jnp.finfo(jnp.float32).min)
    # The key from which mctx draws its noise.
    noise = gumbel_scale * jax.random.gumbel(jax.random.split(key)[1], (count,))
    prior = jnp.where(offered, noise + logits, -jnp.inf)

    # The first wave makes the children, at which the subtrees are rooted.
    actions = jnp.arange(count) if considered == count else jax.lax.top_k(prior, considered)[1]
    edges, children = jax.vmap(expand_root)(actions)
    plant = functools.partial(_plant, nodes=schedules.shape[1])  # a wave adds at most one
    trees = jax.vmap(plant)(edges.prior_logits, edges.value, children)
    subtrees = Subtrees(actions, edges.reward, edges.discount, trees)
    tally = _record(Tally(prior, jnp.zeros(count, jnp.int32), jnp.zeros(count)), subtrees, offered[actions])

    def later_wave(size: int, wave: Array, state: tuple[Tally, Subtrees]) -> tuple[Tally, Subtrees]:
        tally, subtrees = state
        subtrees = _best_subtrees(config, tally, subtrees, wave, size)
        # At a depth of 1 a visit repeats the root's edge, and only its count changes.
        if config.max_depth > 1:
            subtrees = subtrees._replace(tree=_simulate(config, expand, subtrees.tree, wave - 1))
        counted = jnp.arange(size) < jnp.asarray(widths)[wave]
        return _record(tally, subtrees, counted), subtrees

    for widest, narrowest in _batch_sizes(schedules, considered):
        first = 1 + (widths[1:] > widest).sum()
        end = 1 + (widths[1:] >= narrowest).sum()
        if available is None and end == first + 1:
            # Outside a loop, it is quicker to trace, and the compiler drops what the last wave leaves unread.
            tally, subtrees = later_wave(widest, first, (tally, subtrees))
        else:
            state = tally, _best_subtrees(config, tally, subtrees, first, widest)
            tally, subtrees = jax.lax.fori_loop(first, end, functools.partial(later_wave, widest), state)

    most_visits = tally.visits.max()
    action = jnp.argmax(_scores(config, tally, most_visits, most_visits))
    place = jnp.argmax(actions == action)
    return Searched(
        action=action,
        policy=_improved_policy(config, logits, root.value, tally),
        value=(root.value + jnp.sum(tally.visits * tally.q)) / (1 + tally.visits.sum()),
        child=jax.tree.map(lambda part: part[place], children),
    )


def wave_widths(simulations: int, considered: int) -> list[int]:
    """How many actions each wave visits. The rounds of halving share the simulations about evenly."""
    rounds = max(1, math.ceil(math.log2(considered)))
    widths = []
    width = considered
    left = simulations
    while left:
        for _ in range(max(1, simulations // (rounds * width))):
            if left:
                widths.append(min(width, left))
                left -= widths[-1]
        width = _halved(width)
    return widths


def _halved(width: int) -> int:
    return min(width, max(FINALISTS, width // 2))


def _schedules(simulations: int, considered: int, available: Array | None) -> tuple[np.ndarray, Any]:
    """The waves' widths for each number of actions that can be considered, and the row that holds here."""
    if available is None:
        widths = np.array(wave_widths(simulations, considered))
        return widths[None], widths
    # A lone action needs no second visit. It would keep a whole batch waiting for the most waves of all.
    rows = [[1]]
    rows += [wave_widths(simulations, min(count, considered)) for count in range(2, max(considered, 2) + 1)]
    waves = max(len(row) for row in rows)
    schedules = np.array([np.pad(row, (0, waves - len(row))) for row in rows])
    return schedules, jnp.asarray(schedules)[jnp.clip(available.sum(), 1, len(rows)) - 1]


def _batch_sizes(schedules: np.ndarray, considered: int) -> list[tuple[int, int]]:
    """The widest and the narrowest of the later waves that share a compiled loop, for each halving."""
    later = schedules[:, 1:]
    sizes = []
    most = considered
    while most:
        next_most = _halved(most) if most > FINALISTS else 0
        widths = later[(next_most < later) & (later <= most)]
        if widths.size:
            sizes.append((int(widths.max()), int(widths.min())))
        most = next_most
    return sizes


def _scores(config: SearchConfig, tally: Tally, visits: Array, most_visits: Array) -> Array:
    """g + logits + σ(q) of the actions that have had so many `visits`, and -inf for the others."""
    scale = (VISIT_OFFSET + most_visits) * config.value_scale
    return jnp.where(tally.visits == visits, tally.prior + scale * tally.q, -jnp.inf)


def _best_subtrees(
    config: SearchConfig, tally: Tally, subtrees: Subtrees, wave: Array, size: int
) -> Subtrees:
    """In the order in which mctx would visit them. Its first visit raises the weight of Q for the rest."""
    leader = jnp.argmax(_scores(config, tally, wave, wave))
    scores = _scores(config, tally, wave, wave + 1)
    _, actions = jax.lax.top_k(jnp.where(jnp.arange(len(scores)) == leader, jnp.inf, scores), size)
    places = jnp.argmax(actions[:, None] == subtrees.action, axis=1)
    return jax.tree.map(lambda part: part[places], subtrees)


def _record(tally: Tally, subtrees: Subtrees, counted: Array) -> Tally:
    """Adds a visit to each subtree's action. Those not `counted` only fill the batch."""
    q = subtrees.reward + subtrees.discount * subtrees.tree.node_values[:, mctx.Tree.ROOT_INDEX]
    is_visit = counted & (jnp.arange(len(tally.q))[:, None] == subtrees.action)
    visited = is_visit.any(1)
    return tally._replace(
        visits=tally.visits + visited, q=jnp.where(visited, jnp.sum(q[None], 1, where=is_visit), tally.q)
    )


def _improved_policy(config: SearchConfig, logits: Array, value: Array, tally: Tally) -> Array:
    """mctx completes Q from a tree, so it gets one of a single node whose edges pay Q and end."""
    tree = _plant(logits, value, embedding=None, nodes=1)
    tree = tree.replace(children_visits=tally.visits[None], children_rewards=tally.q[None])
    return jax.nn.softmax(logits + _qtransform(config)(tree, mctx.Tree.ROOT_INDEX))


def _plant(logits: Array, value: Array, embedding: Any, nodes: int) -> mctx.Tree:
    """A tree of a root alone. Its spare nodes are copies of the root until mctx writes over them."""

    def at_every_node(part: Array) -> Array:
        return jnp.broadcast_to(part, (nodes, *part.shape))

    edges = nodes, len(logits)
    return mctx.Tree(
        node_visits=(jnp.arange(nodes) == mctx.Tree.ROOT_INDEX).astype(jnp.int32),
        raw_values=at_every_node(value),
        node_values=at_every_node(value),
        parents=jnp.full(nodes, mctx.Tree.NO_PARENT, jnp.int32),
        action_from_parent=jnp.full(nodes, mctx.Tree.NO_PARENT, jnp.int32),
        children_index=jnp.full(edges, mctx.Tree.UNVISITED, jnp.int32),
        children_prior_logits=at_every_node(logits),
        children_visits=jnp.zeros(edges, jnp.int32),
        children_rewards=jnp.zeros(edges),
        children_discounts=jnp.zeros(edges),
        children_values=jnp.zeros(edges),
        embeddings=jax.tree.map(at_every_node, embedding),
        root_invalid_actions=jnp.zeros(len(logits), bool),
        extra_data=None,
    )


def _simulate(
    config: SearchConfig, expand: Callable[[Any, Array], Expansion], trees: mctx.Tree, number: Array
) -> mctx.Tree:
    """One more simulation in each tree. mctx takes no tree to go on with, so `loop_fn` hands it ours."""
    select = functools.partial(mctx.gumbel_muzero_interior_action_selection, qtransform=_qtransform(config))
    # Nothing below the root is random, yet mctx splits a key. This kind is the quickest to compile.
    key = jax.random.key(0, impl="unsafe_rbg")
    roots = mctx.RootFnOutput(
        prior_logits=trees.children_prior_logits[:, mctx.Tree.ROOT_INDEX],
        value=trees.raw_values[:, mctx.Tree.ROOT_INDEX],
        embedding=None,
    )
    return mctx.search(
        params=None,
        rng_key=key,
        root=roots,
        recurrent_fn=lambda params, key, actions, embeddings: jax.vmap(expand)(embeddings, actions),
        root_action_selection_fn=functools.partial(select, depth=1),
        interior_action_selection_fn=select,
        num_simulations=1,
        max_depth=config.max_depth - 1,
        loop_fn=lambda first, end, simulate, state: simulate(number, (key, trees)),
    )


def _qtransform(config: SearchConfig) -> Callable[..., Array]:
    # Rescaling would stretch a gap that is only noise as wide as one that matters.
    return functools.partial(
        mctx.qtransform_completed_by_mix_value,
        value_scale=config.value_scale,
        maxvisit_init=VISIT_OFFSET,
        rescale_values=False,
    )
