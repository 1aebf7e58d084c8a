"""Recurrent PPO. It uses only what `dczero` and `envs` export, so a copy of this file is a user's agent.

Letters: H steps, A actions, X contexts, W the width, K attention heads, T traces for each context.
With slates of k, the policy picks one item after another, and each pick is clipped apart.
"""

from typing import Annotated, Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from pydantic import Field

from dczero import Agent, Choice, History, Trajectory, describe_slate, fade, without_padding
from envs import Observation, Spec

HEADS, TRACES = 4, 8
NUMBERS_AT_ONCE = 2**25  # a minibatch whose layers would hold more is worked through in parts
UNAVAILABLE_LOGIT = -1e9  # finite, so that 0 times its logarithm is 0

Count = Annotated[int, Field(ge=1, le=10_000)]
Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Memory(NamedTuple):
    traces: Array  # [X, T]
    shared: Array  # [D], of the last observation
    item: Array  # [X, P], the last one taken; with slates, all that were on offer, [A, X, P]
    history: Any


class State(NamedTuple):
    """The field names are those in stored files."""

    updates: Array  # [], Adam's
    mean: Any
    mean_square: Any
    steps: Array  # [], of the environment
    reward_scale: Array  # [], a running root mean square


class PPO(Agent):
    """The clipped objective with generalised advantages, on whole episodes, so gradients span all of one.

    Args:
        width: of the hidden layers; a multiple of 4.
        learning_rate: Adam's first step size.
        decay_steps: the step size falls to a tenth over this many environment steps, then stays.
        discount: γ.
        gae_lambda: λ of the advantages.
        epochs: passes over each iteration's episodes.
        minibatches: updates in a pass, or the largest number below it that divides `actor.episodes`.
        clip: how far a probability ratio may move from 1.
        entropy_weight: of the policy's entropy, against advantages of variance 1.
        value_weight: of the value's squared error, in units of the advantages.
        context_weight: of the cross-entropy on the next context, which the MuZero baselines have too.
    """

    def __init__(
        self,
        spec: Spec,
        width: Annotated[int, Field(ge=HEADS, le=8192, multiple_of=HEADS)] = 32,
        learning_rate: Weight = 0.005,
        decay_steps: Annotated[int, Field(ge=1)] = 1_000_000,
        discount: Share = 0.99,
        gae_lambda: Share = 0.95,
        epochs: Count = 3,
        minibatches: Count = 4,
        clip: Weight = 0.2,
        entropy_weight: Weight = 0.01,
        value_weight: Weight = 0.5,
        context_weight: Weight = 1.0,
    ) -> None:
        super().__init__(spec)
        self.network = Network(spec, width, discount)
        self.schedule = optax.cosine_decay_schedule(learning_rate, float(decay_steps), 0.1)
        self.discount, self.gae_lambda, self.clip = discount, gae_lambda, clip
        self.epochs, self.minibatches = epochs, minibatches
        self.loss_weights = {"policy_loss": 1.0, "value_loss": value_weight, "context_loss": context_weight}
        self.loss_weights["entropy"] = -entropy_weight

    def init(self, key: Array, observation: Observation) -> tuple[Any, State]:
        history, memory = self.network.history, self.first_memory(None, observation)
        own = history.init(jax.random.fold_in(key, 1), observation)
        recall = history.step(own, memory.history, observation)[1]
        weights = self.network.init(key, memory, recall, observation)["params"] | {"memory": own}
        zeros = optax.tree.zeros_like(weights)
        return weights, State(jnp.int32(0), zeros, zeros, jnp.zeros(()), jnp.zeros(()))

    def first_memory(self, weights: Any, observation: Observation) -> Memory:
        item = describe_slate(observation, self.spec)[slice(None) if self.spec.slate_size > 1 else 0]
        traces, history = jnp.zeros((self.spec.num_contexts, TRACES)), self.network.history.empty(observation)
        return Memory(traces, observation.shared, jnp.zeros_like(item), history)

    def act(
        self, weights: Any, memory: Memory, observation: Observation, key: Array, explore: Array
    ) -> tuple[Choice, Memory]:
        history, recall = self.network.history.step(weights["memory"], memory.history, observation)
        traces, pairs, logits, hidden = self.network.bind({"params": weights})(memory, recall, observation)
        noise = explore * jax.random.gumbel(key, (*self.spec.action_shape, len(logits)))
        if self.spec.slate_size > 1:
            action, logits = build_slate(weights["slates"], logits, hidden, noise)
        else:
            action = jnp.argmax(logits + noise)
        probs = jnp.where(explore, jax.nn.softmax(logits), jax.nn.one_hot(action, self.spec.num_actions))
        return Choice(action, probs), Memory(
            traces, observation.shared, pairs if action.ndim else pairs[action], history
        )

    def learn(
        self, weights: Any, state: State, episodes: Trajectory, key: Array
    ) -> tuple[Any, State, dict[str, Array]]:
        def learn_from_first(steps: int) -> tuple[Any, State, dict[str, Array]]:
            return self._learn(weights, state, jax.tree.map(lambda part: part[:, :steps], episodes), key)

        return without_padding(self.spec, episodes.valid, learn_from_first)

    def _learn(
        self, weights: Any, state: State, episodes: Trajectory, key: Array
    ) -> tuple[Any, State, dict[str, Array]]:
        (count, horizon), valid = episodes.valid.shape, episodes.valid
        scale = jnp.sqrt(jnp.mean(episodes.reward**2, where=valid))
        scale = jnp.where(
            state.steps > 0, jnp.maximum(0.9 * state.reward_scale + 0.1 * scale, scale / 3), scale
        )
        rewards = episodes.reward / (scale + 1e-20)
        per_update = count // _divisor(count, self.minibatches)
        numbers = 8 * horizon * self.spec.num_actions * (self.network.width + self.spec.slate_size - 1)
        at_once = _divisor(per_update, NUMBERS_AT_ONCE // numbers)

        def replay(weights: Any, index: Array) -> tuple[Array, Array, Array]:
            return self.network.bind({"params": weights}).replay(weights["memory"], episodes, index)

        values = jax.lax.map(lambda index: replay(weights, index)[1], jnp.arange(count), batch_size=at_once)
        gains = jax.vmap(advantages, (0, 0, 0, 0, None, None))(
            rewards, values, valid, episodes.terminated, self.discount, self.gae_lambda
        )
        targets, spread = values + gains, jnp.std(gains, where=valid) + 1e-6
        gains = (gains - jnp.mean(gains, where=valid)) / spread

        def loss(weights: Any, index: Array) -> tuple[Array, dict[str, Array]]:
            logits, values, context_logits = replay(weights, index)
            assert episodes.probs is not None
            action, log_probs = episodes.action[index], jax.nn.log_softmax(logits)
            taken = *jnp.indices(action.shape, sparse=True), action
            before = jnp.log(episodes.probs[(index, *taken)] + 1e-30)
            ratio = jnp.exp(jnp.where(valid[index], (log_probs[taken] - before).T, 0.0))
            clipped = jnp.clip(ratio, 1 - self.clip, 1 + self.clip)
            per_step = {
                "policy_loss": -jnp.minimum(ratio * gains[index], clipped * gains[index]),
                "value_loss": ((values - targets[index]) / spread) ** 2,
                "entropy": -jnp.sum(jnp.exp(log_probs) * log_probs, axis=-1).T,
                "context_loss": optax.softmax_cross_entropy_with_integer_labels(
                    context_logits, episodes.context[index]
                ).T,
            }
            losses = {
                name: jnp.sum(part, where=valid[index]) / valid.sum(1).mean()
                for name, part in per_step.items()
            }
            return sum(
                (self.loss_weights[name] * part for name, part in losses.items()), jnp.zeros(())
            ), losses

        def gradient(weights: Any, indices: Array) -> Any:
            def mean_loss(weights: Any) -> Any:
                return jax.tree.map(jnp.mean, jax.vmap(loss, (None, 0))(weights, indices))

            return jax.grad(mean_loss, has_aux=True)(weights)

        def update(carry: tuple[Any, Any], parts: Array) -> tuple[tuple[Any, Any], dict[str, Array]]:
            weights, adam = carry
            each = jax.lax.map(lambda indices: gradient(weights, indices), parts)
            gradients, losses = jax.tree.map(lambda part: part.mean(0), each)
            gradients, _ = optax.clip_by_global_norm(1.0).update(gradients, optax.EmptyState())
            direction, adam = optax.scale_by_adam().update(gradients, adam)
            return (optax.tree.add_scale(weights, -self.schedule(state.steps), direction), adam), losses

        order = jax.vmap(lambda key: jax.random.permutation(key, count))(jax.random.split(key, self.epochs))
        start = weights, optax.ScaleByAdamState(*state[:3])
        (weights, adam), losses = jax.lax.scan(
            update, start, order.reshape(-1, per_update // at_once, at_once)
        )
        state = State(adam.count, adam.mu, adam.nu, state.steps + valid.sum(), scale)
        return weights, state, jax.tree.map(jnp.mean, losses)


def advantages(
    reward: Array, value: Array, valid: Array, terminated: Array, discount: float, gae_lambda: float
) -> Array:
    """Generalised advantages of one episode, [H]. After a truncation the next value stands for the rest."""
    chex.assert_rank(reward, 1)
    chex.assert_equal_shape([reward, value, valid, terminated])
    discounts, lambdas = discount * (valid & ~terminated), gae_lambda * jnp.append(valid[1:], False)
    errors = reward + discounts * jnp.append(value[1:], 0.0) - value
    return fade(jnp.zeros(()), (discounts * lambdas)[::-1], errors[::-1])[::-1]


def build_slate(weights: Any, logits: Array, hidden: Array, noise: Array) -> tuple[Array, Array]:
    """The slate, and the logits at each of its positions, [k, A]."""

    def pick(carry: tuple[Array, Array], given: tuple[Array, Array]) -> Any:
        (open_logits, above), (position, noise) = carry, given
        own = open_logits + hidden @ _query(weights, position, above)
        item = jnp.argmax(own + noise)
        return (open_logits.at[item].set(UNAVAILABLE_LOGIT), above + hidden[item]), (item, own)

    return jax.lax.scan(pick, (logits, jnp.zeros_like(hidden[0])), (jnp.arange(len(noise)), noise))[1]


def slate_logits(weights: Any, logits: Array, hidden: Array, slate: Array) -> Array:
    """Those of `build_slate`, for a slate that is known."""
    taken, shown = jax.nn.one_hot(slate, len(logits)), hidden[slate]
    queries = jax.vmap(_query, (None, 0, 0))(weights, jnp.arange(len(slate)), jnp.cumsum(shown, 0) - shown)
    return jnp.where(jnp.cumsum(taken, 0) > taken, UNAVAILABLE_LOGIT, logits) + queries @ hidden.T


def _query(weights: Any, position: Array, above: Array) -> Array:
    return weights["positions"][position] + above @ weights["above"] / (jnp.maximum(position, 1) * len(above))


class Network(nn.Module):
    """Traces for each context, read by attention over the slate, and the `History` that `default` has too.

    Weights are shared over the contexts and the actions. The recurrence has no weights but its decays, so a
    whole episode takes one cheap scan, and every layer runs on all its steps at once.
    """

    spec: Spec
    width: int
    discount: float

    @property
    def history(self) -> History:
        return History(self.spec, self.width)

    def setup(self) -> None:
        def dense(size: int, scale: float = 2.0) -> nn.Dense:
            kernel = nn.initializers.variance_scaling(scale, "fan_in", "normal")
            return nn.Dense(size, kernel_init=kernel, bias_init=nn.initializers.normal(0.15 * scale))

        # The traces start out remembering from one step to the whole episode, a pair for each length.
        lengths = jnp.repeat(jnp.geomspace(1.2, max(self.spec.horizon, 2), TRACES // 2), 2)
        self.decay = self.param("decay", lambda key: jnp.log(lengths - 1))
        self.event_hidden, self.event_output = dense(self.width // 2), dense(TRACES, 0.3)
        self.pair_values, self.pair_keys = dense(self.width), dense(HEADS, 0.3)
        self.state_hidden = dense(self.width)
        self.trace_beliefs, self.state_beliefs = dense(HEADS, 0.3), dense(self.spec.num_contexts * HEADS, 0.0)
        self.action_hidden, self.state_to_actions = dense(self.width, 1.0), dense(self.width, 1.0)
        self.policy, self.action_contexts = dense(1, 0.0), dense(self.spec.num_contexts, 0.0)
        self.value_hidden, self.value = dense(self.width, 1.0), dense(1, 0.0)
        self.recalled_state, self.recalled_rows = dense(self.width, 0.5), dense(self.width, 0.5)
        self.by_index = nn.Embed(
            self.spec.num_actions, self.width, embedding_init=nn.initializers.normal(0.5)
        )
        if self.spec.slate_size > 1:
            rows = {"positions": self.spec.slate_size, "above": self.width}
            self.slates = self.param(
                "slates", lambda key: {name: jnp.zeros((size, self.width)) for name, size in rows.items()}
            )

    def __call__(self, memory: Memory, recall: Any, observation: Observation) -> tuple[Array, ...]:
        """One step: the new traces, the pairs, and the actions' logits and hidden units."""
        pairs = describe_slate(observation, self.spec)
        item = memory.item[observation.last_action] if self.spec.slate_size > 1 else memory.item
        traces = nn.sigmoid(self.decay) * memory.traces + self.event(memory.shared, item, observation)
        logits, _, _, hidden = self.heads(
            traces, recall, self.encode(pairs, observation), observation, jnp.int32(0)
        )
        return traces, pairs, logits, hidden

    def replay(self, of_history: Any, episodes: Trajectory, index: Array) -> tuple[Array, Array, Array]:
        """The first three of the `heads`, at every step of one episode of a batch."""
        seen, actions = jax.tree.map(lambda part: part[index], (episodes.observation, episodes.action))
        # Cut before it is picked, so that a fixed slate is not copied for every step.
        first = jax.tree.map(lambda part: part[:, 0][index], episodes.observation)
        if self.spec.slate_changes:
            pairs = jax.vmap(describe_slate, (0, None))(seen, self.spec)
            items, encoded = (
                jax.vmap(lambda own, action: own[action])(pairs, actions),
                jax.vmap(self.encode)(pairs, seen),
            )
        else:
            pairs = describe_slate(first, self.spec)
            items, encoded = pairs[actions], self.encode(pairs, first)
        events = jax.vmap(self.event)(jnp.roll(seen.shared, 1, 0), jnp.roll(items, 1, 0), seen)
        traces = fade(jnp.zeros(()), jnp.broadcast_to(nn.sigmoid(self.decay), events.shape), events)
        heads = jax.vmap(self.heads, (0, 0, 0 if self.spec.slate_changes else None, 0, 0))
        logits, values, context_logits, hidden = heads(
            traces, self.history.scan(of_history, seen), encoded, seen, actions
        )
        if self.spec.slate_size > 1:
            logits = jax.vmap(slate_logits, (None, 0, 0, 0))(self.slates, logits, hidden, actions)
        return logits, values, context_logits

    def event(self, shared: Array, item: Array, following: Observation) -> Array:
        """What the last step adds to the traces, [X, T]. Dividing by √length gives all a like variance."""
        context, contexts = following.last_context, self.spec.num_contexts
        if jnp.ndim(context):

            def of_position(item: Array, action: Any, context: Any) -> Array:
                return (action >= 0) * self.event(
                    shared, item, following._replace(last_action=action, last_context=context)
                )

            return jax.vmap(of_position)(item, following.last_action, context).sum(0) / len(item) ** 0.5
        common = [item[context], _symlog(shared)]
        if _goes_by_index(following):
            common.append(self.by_index.embedding[following.last_action])
        drawn = jax.nn.one_hot(context, contexts)
        inputs = jnp.column_stack([item, drawn, jnp.tile(jnp.concatenate(common), (contexts, 1))])
        added = self.event_output(nn.relu(self.event_hidden(_symlog(inputs))))
        return (following.step > 0) * jnp.sqrt(nn.sigmoid(-self.decay)) * added

    def encode(self, pairs: Array, observation: Observation) -> Array:
        """Each head's values and a 1, times its key's exponential: [K, X, A (W / K + 1)]."""
        values = self.pair_values(_symlog(pairs))
        values = nn.relu(values + self.by_index.embedding[:, None] if _goes_by_index(observation) else values)
        keys = _exponentials(self.pair_keys(values), axis=1)[..., None]
        weighted = jnp.concatenate([values.reshape(*keys.shape[:3], -1) * keys, keys], axis=-1)
        return weighted.transpose(2, 1, 0, 3).reshape(HEADS, self.spec.num_contexts, -1)

    def heads(
        self, traces: Array, recall: Any, encoded: Array, seen: Observation, action: Array
    ) -> tuple[Array, ...]:
        """The policy's logits, the value, the context's logits after `action`, and the hidden units."""
        left = jnp.maximum(self.spec.horizon - seen.step, 1)
        share = left / self.spec.horizon
        squashed = _symlog(traces)
        known = [_symlog(seen.shared), squashed.mean(0), squashed[-1], jnp.stack([2 * share - 1, 1 / left])]
        state = nn.relu(self.state_hidden(jnp.concatenate(known)) + self.recalled_state(recall.state))
        beliefs = self.trace_beliefs(traces) + self.state_beliefs(state).reshape(-1, HEADS)
        # A softmax over the contexts of keys + beliefs, split into its two factors.
        totals = jnp.einsum("xk,kxn->kn", _exponentials(beliefs, axis=0), encoded)
        totals = totals.reshape(HEADS, self.spec.num_actions, -1)
        attended = (totals[..., :-1] / totals[..., -1:]).transpose(1, 0, 2).reshape(self.spec.num_actions, -1)
        hidden = nn.relu(
            self.action_hidden(attended) + self.recalled_rows(recall.rows) + self.state_to_actions(state)
        )
        logits, context_logits = (
            self.policy(hidden)[:, 0],
            jnp.broadcast_to(beliefs[:, 0], (*action.shape, len(beliefs))),
        )
        if self.spec.contexts_follow_action:
            context_logits += self.action_contexts(hidden[action])
        if seen.available is not None:
            logits, hidden = (
                jnp.where(seen.available, logits, UNAVAILABLE_LOGIT),
                hidden * seen.available[:, None],
            )
        rate = self.value(
            nn.relu(self.value_hidden(jnp.concatenate([hidden.max(0), hidden.mean(0), state])))
        )[0]
        discounted = (1 - self.discount ** left.astype(float)) / jnp.maximum(1 - self.discount, 1e-30)
        return logits, rate * jnp.where(self.discount == 1, left, discounted), context_logits, hidden


def _goes_by_index(observation: Observation) -> bool:
    return observation.per_action is None and observation.action_features is None


def _symlog(inputs: Array) -> Array:
    """Nearly the identity up to ± 1, and logarithmic beyond, so that no input's scale swamps the others."""
    return jnp.arcsinh(inputs)


def _exponentials(logits: Array, axis: int) -> Array:
    return jnp.exp(jnp.maximum(logits - jax.lax.stop_gradient(logits.max(axis, keepdims=True)), -30.0))


def _divisor(count: int, at_most: int) -> int:
    return max(size for size in range(1, max(1, min(count, at_most)) + 1) if count % size == 0)
