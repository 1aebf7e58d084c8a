"""The interface of a logistic DCMDP (Definition 3.1), and how history sets its context (the paper's §3).

Letters: H steps, A actions, X = M + 1 contexts, M features. Every method is pure and handles one episode.
Where a slate of k actions is shown at once, an action and a context are [k], and not [].
The last context is the reference context, whose logit is 0.
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def context_logits(sigma: Array, temperature: ArrayLike) -> Array:
    """[ησ, 0]: from [..., M] to [..., X]."""
    return jnp.concatenate(
        [temperature * sigma, jnp.zeros_like(sigma, shape=(*sigma.shape[:-1], 1))], axis=-1
    )


def context_probs(sigma: Array, temperature: ArrayLike) -> Array:
    """z(σ) of Eq. 1: from [..., M] to [..., X]."""
    return jax.nn.softmax(context_logits(sigma, temperature), axis=-1)


def aggregate(sigma: Array, features: Array, alpha: ArrayLike) -> Array:
    """σ' = ασ + f, one step of Definition 3.2."""
    return alpha * sigma + features


# A bound that was left out. Programs read it as a plain 1.0, and only `is` tells it from a stated 1.0.
UNSTATED = float("1")


@dataclasses.dataclass(frozen=True)
class Spec:
    """All that an agent is told about an environment."""

    horizon: int
    num_actions: int
    num_contexts: int
    alpha: float
    temperature: float
    feature_bound: float = UNSTATED
    reward_bound: float = UNSTATED
    terminates: bool = False  # whether an episode can end, or be cut off, before the horizon
    # These three are found from the environment's code before an agent is told them, and need not be set.
    slate_changes: bool = False  # whether the vectors or the available actions can change within an episode
    contexts_follow_action: bool = False  # whether `action_logits` gives anything
    # Whether an action or a context can change later observations, rewards or endings, other than through the
    # contexts' logits. True is always safe.
    state_is_steered: bool = True
    slate_size: int = 1  # k, the distinct actions that are shown at once, in order

    def __post_init__(self) -> None:
        # Sizes and bounds are often worked out with NumPy, whose scalars cannot be hashed or stored as JSON.
        for name, value in list(vars(self).items()):
            if getattr(value, "shape", None) == () and not isinstance(value, jax.core.Tracer):
                object.__setattr__(self, name, value.item())

    @property
    def num_features(self) -> int:
        return self.num_contexts - 1

    @property
    def action_shape(self) -> tuple[int, ...]:
        """Of an action, and of a context."""
        return (self.slate_size,) * (self.slate_size > 1)

    @property
    def action_in_words(self) -> str:
        return (
            f"{self.slate_size} whole numbers, one for each position"
            if self.action_shape
            else "one whole number"
        )


class Observation(NamedTuple):
    """What an agent sees. `observe` fills in the step, and the last action, context and reward.

    The actions on offer and their vectors may change at any step.
    """

    shared: Array  # [D], may be empty
    per_action: Array | None = None  # [A, P]
    per_context: Array | None = None  # [X, P], in the same space as `per_action`
    last_action: Array | int = -1  # [], -1 at the first step
    last_context: Array | int = -1  # [], -1 at the first step
    step: Array | int = 0  # [], from 0
    available: Array | None = None  # [A] booleans; unset, every action may be taken
    action_features: Array | None = None  # [A, F], such as a price; they do not meet `per_context`
    last_reward: Array | float = 0.0  # [], 0 at the first step


SLATE = "per_action", "per_context", "available", "action_features"  # the fields of an observation


class Outcome(NamedTuple):
    """What follows from (s, a, x)."""

    world: Any  # the next s
    reward: Array  # []
    features: Array  # [M], hidden from agents
    terminated: Array | bool = False  # []
    truncated: Array | bool = False  # [], the episode is cut off here, though the task would go on


class State(NamedTuple):
    """An episode in progress. Hidden from agents."""

    world: Any  # the Markov state s: any tree of arrays
    sigma: Array  # [M]
    last_action: Array  # []
    last_context: Array  # []
    step: Array  # []
    done: Array  # []
    last_reward: Array | float = 0.0  # []


class Feedback(NamedTuple):
    """What an agent learns from one step."""

    context: Array  # []
    reward: Array  # [], 0 where not `valid`
    terminated: Array  # [], the environment ended the episode at this step
    valid: Array  # [], false for steps after the end


Policy = Callable[[Array, State], Array]  # from a key and a state to an action
Reference = Callable[[State], Policy]  # plans once, at the first state of an episode
Bounds = dict[str, tuple[Any, Any]]  # (low, high) by field of an `Observation`: numbers, or arrays


class Environment(abc.ABC):
    """A subclass sets `spec` and writes `start`, `view` and `transition`."""

    spec: Spec
    # JAX drops or clips such an index. The contract takes that for a slip, unless this is set.
    means_to_index_out_of_range: bool = False

    @abc.abstractmethod
    def start(self, key: Array) -> Any:
        """Draws the first Markov state."""

    @abc.abstractmethod
    def view(self, world: Any) -> Observation:
        """What a Markov state looks like."""

    @abc.abstractmethod
    def transition(self, key: Array, world: Any, action: Array, context: Array, step: Array) -> Outcome:
        """The next state, reward and features of (s, a, x)."""

    def initial_sigma(self) -> Array:
        """The paper's f₀, [M]."""
        return jnp.zeros(self.spec.num_features)

    def context_logits(self, state: State) -> Array:
        """The logits of the next context, [X]. A DCMDP that is not logistic overrides this."""
        return context_logits(state.sigma, self.spec.temperature)

    def action_logits(self, world: Any, action: Array) -> Array | None:
        """What the state and the action taken add to the logits of this step's context, [M], if anything.

        For a slate it is [k, M], so an item's logits may depend on its position and on the other items.
        """
        return None

    def drawn_logits(self, state: State, action: Array) -> Array:
        """The logits from which the context is drawn once `action` is taken, [X]."""
        logits = self.context_logits(state)
        added = self.action_logits(state.world, action)
        logits = logits if added is None else logits + context_logits(added, 1.0)
        return jnp.broadcast_to(logits, (*self.spec.action_shape, *logits.shape[-1:]))

    def draw_context(self, key: Array, state: State, action: Array) -> Array:
        """Draws the context. Override it where a slate's responses depend on each other, as in one choice."""
        return jax.random.categorical(key, self.drawn_logits(state, action))

    @property
    def tells_logits(self) -> bool:
        """Whether the contexts are drawn from `drawn_logits`."""
        return type(self).draw_context is Environment.draw_context

    def observation_bounds(self) -> Bounds:
        """Limits that no observation ever passes, for those fields that have any."""
        return {}

    def return_bounds(self) -> tuple[float, float] | None:
        """Limits on an episode's return, if they are known. Reported intervals stay within them."""
        return None

    def as_played(self, training: Array) -> "Environment":
        """What an agent plays in. It may be harsher in `training`, which no reported return comes from."""
        return self

    def references(self) -> dict[str, Reference]:
        """Policies that give returns a scale. They may read the hidden state."""
        return {"random": lambda first: self._random_action}

    def _random_action(self, key: Array, state: State) -> Array:
        return random_action(key, self.spec, self.observe(state).available)

    def reset(self, key: Array) -> State:
        return first_state(self.spec, self.start(key), self.initial_sigma())

    def example_state(self, key: Array) -> State:
        """A first state that compiled code can make, for the shapes of what is to come."""
        return self.reset(key)

    def observe(self, state: State) -> Observation:
        past = {name: getattr(state, name) for name in ("last_action", "last_context", "last_reward", "step")}
        return as_arrays(self.view(state.world)._replace(**past))

    def step(self, key: Array, state: State, action: Array) -> tuple[State, Feedback]:
        """Draws the context, then moves on. A finished state stays put."""
        context_key, transition_key = jax.random.split(key)
        context = jnp.asarray(self.draw_context(context_key, state, action), jnp.int32)
        outcome = self.transition(transition_key, state.world, action, context, state.step)
        moved = State(
            world=outcome.world,
            sigma=aggregate(state.sigma, outcome.features, self.spec.alpha),
            last_action=jnp.asarray(action, jnp.int32),
            last_context=context,
            step=state.step + 1,
            done=outcome.terminated | (state.step + 1 >= self.spec.horizon) | outcome.truncated,
            last_reward=jnp.asarray(outcome.reward, float),
        )
        valid = ~state.done
        feedback = Feedback(context, jnp.where(valid, outcome.reward, 0.0), valid & outcome.terminated, valid)
        return jax.tree.map(lambda new, old: jnp.where(valid, new, old), moved, state), feedback


def first_state(spec: Spec, world: Any, sigma: Array) -> State:
    nothing = blank_action(spec) - 1
    return State(world, sigma, nothing, nothing, jnp.int32(0), jnp.bool_(False), jnp.zeros(()))


def blank_action(spec: Spec) -> Array:
    """Zeros in the shape of an action or a context."""
    return jnp.zeros(spec.action_shape, jnp.int32)


def as_arrays(observation: Observation) -> Observation:
    """Each field that is set as an array of its own type, from a list, a number or another array."""
    types = {"last_action": jnp.int32, "last_context": jnp.int32, "step": jnp.int32, "available": bool}
    fields = observation._asdict().items()
    return observation._replace(
        **{name: jnp.asarray(part, types.get(name, float)) for name, part in fields if part is not None}
    )


def random_action(key: Array, spec: Spec, available: Array | None) -> Array:
    """Uniform over the actions that are available, or over their slates."""
    if spec.slate_size > 1:
        lots = jax.random.uniform(key, (spec.num_actions,))
        return jax.lax.top_k(lots if available is None else jnp.where(available, lots, -1), spec.slate_size)[
            1
        ]
    if available is None:
        return jax.random.randint(key, (), 0, spec.num_actions)
    return jnp.argmax(jnp.cumsum(available) > jax.random.randint(key, (), 0, available.sum()))


def episode_keys(key: Array, horizon: int) -> tuple[Array, Array, Array]:
    """The keys of one episode: for the reset, for each step [H] and for each choice [H].

    The environment's keys do not depend on the policy, which is what pairs two policies' episodes.
    """
    reset_key, step_key, choices_key = jax.random.split(key, 3)
    return reset_key, jax.random.split(step_key, horizon), jax.random.split(choices_key, horizon)


def keys_of_step(key: Array, step: Array | int) -> tuple[Array, Array]:
    """Those of one step and of its choice, as `episode_keys` gives them, without the cost of the others."""
    _, step_key, choices_key = jax.random.split(key, 3)
    return jax.random.fold_in(step_key, step), jax.random.fold_in(choices_key, step)


class RevealedEnv:
    """An environment that shows its hidden σ, for the one ablation that is labelled as an oracle.

    `env`, with σ as the last M entries of each observation's `shared`.
    """

    def __init__(self, env: Environment) -> None:
        self._env = env

    def observe(self, state: State) -> Observation:
        seen = self._env.observe(state)
        return seen._replace(shared=jnp.concatenate([seen.shared, state.sigma]))

    def as_played(self, training: Any) -> "RevealedEnv":
        return RevealedEnv(self._env.as_played(training))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)
