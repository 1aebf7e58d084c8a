"""Families of tabular models. The same arguments always give the same model."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from envs.errors import InputError
from envs.markov_dcmdp import MarkovDcmdp
from envs.tabular_model import TabularModel
from envs.temperature import default_temperature

MAX_ENTRIES = 10**8


def random_model(
    seed: int = 0,
    *,
    states: int = 2,
    actions: int = 2,
    contexts: int = 3,
    horizon: int = 4,
    alpha: float = 0.9,
    temperature: float | None = None,
    per_step: bool = False,
    feature_scale: float = 2.0,
) -> TabularModel:
    """Features uniform in ± `feature_scale`, and for each state and context one action that pays well."""
    rng = np.random.default_rng(seed)
    shape = _shape(horizon, per_step, states, actions, contexts)
    return TabularModel.create(
        horizon=horizon,
        alpha=alpha,
        temperature=temperature,
        reward=_peaked_rewards(rng, shape),
        transition=rng.dirichlet(np.ones(states), shape),
        features=rng.uniform(-feature_scale, feature_scale, (*shape, contexts - 1)),
        feature_bound=feature_scale,
    )


def rescorla_wagner(
    seed: int = 0,
    *,
    actions: int = 3,
    horizon: int = 4,
    alpha: float = 0.9,
    temperature: float | None = None,
    feature_scale: float = 2.0,
    tastes: Sequence[int] | None = None,
) -> TabularModel:
    """The recommender of the paper's §3. An action asks about an item, and σ is the user's engagement.

    Asking adds β u to σ, where β is `feature_scale` and the item's taste u is 1, 0 or -1 (liked, unknown,
    disliked). Context 0 is an answer, and context 1 silence. The state is what was last heard: 0 for
    nothing, then 1, 2 and 3 for the three tastes. The paper names no reward. Here an answer pays more the
    less the item is liked, so that the questions worth most wear the user out.
    """
    rng = np.random.default_rng(seed)
    shape = _shape(horizon, False, 4, actions if tastes is None else len(tastes), 2)
    taste = rng.permutation(np.resize([1, -1, 0], actions)) if tastes is None else np.asarray(tastes)
    if not np.isin(taste, (1, 0, -1)).all():
        raise InputError("tastes must each be 1, 0 or -1")
    reward, transition = np.zeros(shape), np.zeros((*shape, 4))
    reward[..., 0] = 0.6 - 0.3 * taste + rng.uniform(-0.1, 0.1, len(taste))
    transition[:, :, 0] = np.eye(4)[2 - taste.astype(int)]
    transition[:, :, 1, 0] = 1
    return TabularModel.create(
        horizon=horizon,
        alpha=alpha,
        temperature=temperature,
        reward=reward,
        transition=transition,
        features=np.broadcast_to(feature_scale * taste[:, None, None], (*shape, 1)),
        feature_bound=feature_scale,
    )


def random_termdp(
    seed: int = 0,
    *,
    states: int = 2,
    actions: int = 2,
    horizon: int = 4,
    alpha: float = 1.0,
    temperature: float | None = None,
    per_step: bool = False,
    feature_scale: float = 6.0,
) -> TabularModel:
    """A TerMDP with costs uniform in [0, `feature_scale`], which ends at the first step one time in 20."""
    rng = np.random.default_rng(seed)
    shape = _shape(horizon, per_step, states, actions, 2)[:-1]
    temperature = temperature or default_temperature(alpha, horizon)
    return termdp(
        horizon=horizon,
        alpha=alpha,
        temperature=temperature,
        reward=_peaked_rewards(rng, (*shape, 1))[..., 0],
        transition=rng.dirichlet(np.ones(states), shape),
        cost=rng.uniform(0, feature_scale, shape),
        initial_sigma=-math.log(19) / temperature,
    )


def termdp(
    *,
    horizon: int,
    reward: np.ndarray,
    transition: np.ndarray,
    cost: np.ndarray,
    initial_sigma: float,
    alpha: float = 1.0,
    temperature: float | None = None,
) -> TabularModel:
    """The TerMDP of Appendix B.2, from `reward` [S, A], `transition` [S, A, S] and `cost` [S, A].

    Each may have a leading axis of H. Costs add up in σ, and context 0 sends the agent to a sink, which is
    added as the last state. As in B.2, the step that terminates still pays its reward. At an `initial_sigma`
    of 0, half of all episodes would end at once.
    """

    def with_sink(table: np.ndarray) -> np.ndarray:
        """From [..., S, A] to [..., S + 1, A, X]."""
        padding = [(0, 0)] * (np.ndim(table) - 2) + [(0, 1), (0, 0)]
        return np.repeat(np.pad(table, padding)[..., None], 2, -1)

    *steps, states, actions, _ = np.shape(transition)
    moves = np.zeros((*steps, states + 1, actions, 2, states + 1))
    moves[..., states] = 1
    moves[..., :states, :, 1, states] = 0
    moves[..., :states, :, 1, :states] = transition
    return TabularModel.create(
        horizon=horizon,
        alpha=alpha,
        temperature=temperature,
        reward=with_sink(reward),
        transition=moves,
        features=with_sink(cost)[..., None],
        initial_sigma=[initial_sigma],
        terminal_states=[states],
    )


def random_markov(
    seed: int = 0, *, states: int = 2, actions: int = 2, contexts: int = 2, horizon: int = 4
) -> MarkovDcmdp:
    """A Markov DCMDP with `random_model`'s rewards and uniformly drawn distributions."""
    rng = np.random.default_rng(seed)
    shape = _shape(horizon, False, states, actions, contexts)
    return MarkovDcmdp(
        horizon=horizon,
        reward=_peaked_rewards(rng, shape),
        transition=rng.dirichlet(np.ones(states), shape),
        context_transition=rng.dirichlet(np.ones(contexts), shape),
        initial_contexts=rng.dirichlet(np.ones(contexts)),
    )


def random_contextual(
    seed: int = 0, *, states: int = 2, actions: int = 2, contexts: int = 2, horizon: int = 4
) -> MarkovDcmdp:
    """`random_markov`, but the first context stays for the whole episode."""
    model = random_markov(seed, states=states, actions=actions, contexts=contexts, horizon=horizon)
    return MarkovDcmdp.contextual(horizon, model.reward, model.transition, model.initial_contexts)


GENERATORS: dict[str, Callable[..., TabularModel | MarkovDcmdp]] = {
    "random": random_model,
    "rescorla_wagner": rescorla_wagner,
    "termdp": random_termdp,
    "markov": random_markov,
    "contextual": random_contextual,
}


def _shape(horizon: int, per_step: bool, states: int, actions: int, contexts: int) -> tuple[int, ...]:
    """[S, A, X], after an axis of H if `per_step`."""
    shape = (horizon,) * per_step + (states, actions, contexts)
    entries = math.prod(shape) * (states + contexts)
    if entries > MAX_ENTRIES:
        raise InputError(
            f"the model would hold {entries:.1e} numbers, and the limit is {MAX_ENTRIES:.0e}; "
            "lower states, actions or contexts"
        )
    return shape


def _peaked_rewards(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """U(0, 0.2), plus 0.8 on one action per state and context: uniform rewards tell learners apart less."""
    *rows, actions, contexts = shape
    best = rng.integers(actions, size=(*rows, 1, contexts))
    return rng.uniform(0, 0.2, shape) + 0.8 * (np.arange(actions)[:, None] == best)
