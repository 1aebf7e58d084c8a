"""A policy and a value on the memory of `default`, which make any kind of action by the same picks.

Letters: N steps, d picks, C candidates, X contexts, K sums for each context.
"""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from dczero.core.agent import Agent, Choice
from dczero.core.trajectory import Trajectory
from dczero.nets.candidates import Candidates, Picks
from dczero.nets.layers import INPUT_BIAS, INPUT_KERNEL, output_layer, with_axes
from dczero.nets.memory import Events, Last, Memory
from dczero.nets.normalisation import Normaliser, symlog
from dczero.nets.picking import Drawn, Scored, action_probs, pick_action
from dczero.nets.scans import fade
from dczero.nets.scorer import Above, Mlp, PickEncoder, Scorer
from envs.dcmdp import Observation, Spec

SUMS = 8
BELIEFS = 4  # softmaxes over the contexts; the first predicts the next one
UNAVAILABLE_LOGIT = -1e9  # finite, so that 0 times its logarithm is 0
_input_layer = functools.partial(nn.Dense, kernel_init=INPUT_KERNEL, bias_init=INPUT_BIAS)
_small_layer = functools.partial(
    nn.Dense, kernel_init=nn.initializers.variance_scaling(0.3, "fan_in", "normal")
)


class Weights(NamedTuple):
    """The field names are those in stored files."""

    network: Any
    normalisers: dict[str, Normaliser]  # of the `_inputs`


class Replayed(NamedTuple):
    """What some weights make of an episode that was played."""

    log_ratio: Array  # [N, d], of each pick's chance now to its chance then
    entropy: Array  # [N], summed over the picks
    context_loss: Array  # [N], the cross-entropy of the responses
    value: Array  # [N]


class Offer(NamedTuple):
    """An observation, normalised."""

    shared: Array
    overview: Array
    last_reward: Array
    catalogue: Any  # the candidates; None with controls


class Scene(NamedTuple):
    """What the picks of a step share. Every array starts with [N]."""

    state: Array
    ledger: Array
    sums: Array | None  # [X, K]


class Scores(NamedTuple):
    logits: Array  # [N, d, C]
    context_logits: Array  # [N, d, C, X]
    value: Array  # [N]


class ActorCritic(Agent):
    """An agent that acts in any space, by a policy on the memory of `default`. PPO is one.

    A subclass writes `init` and `learn`. Its weights have `network`, which learns, and `normalisers`.
    """

    def __init__(self, spec: Spec, width: int) -> None:
        super().__init__(spec)
        self.width = width

    def first_weights(self, key: Array, observation: Observation) -> Weights:
        """For `init`. The policy starts out uniform, and the value at 0."""
        picks = Picks.of(self.spec, observation)
        inputs = _inputs(picks, observation)
        normalisers = {name: Normaliser.start(each.shape[-1]) for name, each in inputs.items()}
        offer = _offer(picks, normalisers, observation)
        picked = picks.picked(offer.catalogue, jnp.zeros(picks.count, self.spec.action_dtype))
        given = (
            _events(picks, offer, offer, observation),
            offer.overview,
            picked.at((slice(None), None)),
            picked,
        )
        network = Network(picks, self.width).init(key, *with_axes(given))
        return Weights(network, normalisers)

    def first_memory(self, weights: Weights, observation: Observation) -> tuple[Any, Offer]:
        picks = Picks.of(self.spec, observation)
        offer = _offer(picks, weights.normalisers, observation)
        given = with_axes((_events(picks, offer, offer, observation), offer.overview))
        past, _ = jax.eval_shape(lambda: self._network(picks, weights).read(None, *given))
        return optax.tree.zeros_like(past), offer

    def act(
        self,
        weights: Weights,
        memory: tuple[Any, Offer],
        observation: Observation,
        key: Array,
        explore: Array,
    ) -> tuple[Choice, tuple[Any, Offer]]:
        picks = Picks.of(self.spec, observation)
        network = self._network(picks, weights)
        past, before = memory
        offer = _offer(picks, weights.normalisers, observation)
        past, scene = network.read(
            past, *with_axes((_events(picks, before, offer, observation), offer.overview))
        )

        def score(above: Above, candidates: Candidates) -> Scored:
            return Scored(network.score(scene, *with_axes((above, candidates), 2)).logits[0, 0], None)

        action, drawn, _ = pick_action(
            picks, offer.catalogue, observation.available, score, network.pick, key, explore
        )
        return Choice(action, action_probs(picks, drawn), extras=drawn), (past, offer)

    def replay(self, weights: Weights, episode: Trajectory) -> Replayed:
        """Of one episode of N steps: `log_ratio`, `entropy`, `context_loss` and `value`."""
        seen = episode.observation
        picks = Picks.of(self.spec, seen)
        action = episode.action.reshape(-1, picks.count)
        drawn = episode.extras
        if drawn is None:  # another agent has played
            assert episode.probs is not None
            drawn = Drawn.of_probs(picks, episode.probs, action)

        def candidates_of(offer: Offer, available: Array | None, action: Array, values: Array) -> Candidates:
            def of_pick(position: Array, values: Array) -> Candidates:
                if self.spec.controls:
                    return picks.of_control(position, values, available)
                return offer.catalogue.at(values).without(action, position)

            return jax.vmap(of_pick)(jnp.arange(picks.count), values)

        offers = jax.vmap(functools.partial(_offer, picks, weights.normalisers))(seen)
        before = jax.tree.map(lambda part: jnp.roll(part, 1, 0), offers)
        events = jax.vmap(functools.partial(_events, picks))(before, offers, seen)
        candidates = jax.vmap(candidates_of)(offers, seen.available, action, drawn.values)
        picked = jax.vmap(picks.picked)(offers.catalogue, action)
        scores = self._network(picks, weights)(events, offers.overview, candidates, picked)

        log_probs = jax.nn.log_softmax(scores.logits)
        log_ratio = _at(log_probs, drawn.taken) - jnp.log(_at(drawn.chances, drawn.taken) + 1e-30)
        context = episode.context.reshape(len(action), -1)  # with controls, only the last pick has one
        context_logits = _at(scores.context_logits, drawn.taken)[:, -context.shape[1] :]
        return Replayed(
            log_ratio=jnp.where(episode.valid[:, None], log_ratio, 0),
            entropy=-jnp.sum(jnp.exp(log_probs) * log_probs, (1, 2)),
            context_loss=optax.softmax_cross_entropy_with_integer_labels(context_logits, context).sum(1),
            value=scores.value,
        )

    def renormalised(self, weights: Weights, episodes: Trajectory, share: Array) -> Weights:
        """With the inputs of new episodes measured. They make up a `share` of all the steps so far."""
        picks = Picks.of(self.spec, episodes.observation)
        inputs = jax.vmap(jax.vmap(functools.partial(_inputs, picks)))(episodes.observation)
        normalisers = {}
        for name, normaliser in weights.normalisers.items():
            if name == "features":
                catalogue: Any = jax.vmap(jax.vmap(picks.catalogue))(episodes.observation)
                counted = episodes.valid[..., None] & catalogue.available
                normalisers[name] = normaliser.updated(inputs[name], counted, share, picks.alike)
            else:
                normalisers[name] = normaliser.updated(inputs[name], episodes.valid, share)
        return Weights(weights.network, normalisers)

    def _network(self, picks: Picks, weights: Weights) -> "Network":
        return Network(picks, self.width).bind(weights.network)


class Network(nn.Module):
    picks: Picks
    width: int

    def setup(self) -> None:
        self.memory = Memory(self.picks.spec, 2 * self.width)
        self.trunk = Mlp((2 * self.width,))
        self.scorer = Scorer(self.picks, self.width, 1 + self.picks.spec.num_contexts)
        self.value = nn.Sequential([nn.Dense(self.width), nn.relu, output_layer(1)])
        self.pick = PickEncoder(self.picks, self.width)
        self.context_sums = ContextSums(self.picks.spec, self.width)

    def __call__(self, events: Events, overview: Array, candidates: Candidates, picked: Candidates) -> Scores:
        """Of a whole episode, in which some of the `candidates`, [N, d, C], were `picked`."""
        return self.score(self.read(None, events, overview)[1], self.pick.above(picked), candidates)

    def read(self, past: Any, events: Events, overview: Array) -> tuple[Any, Scene]:
        remembered, sums = past or (None, None)
        remembered, recall = self.memory(remembered, events)
        state = self.trunk(jnp.column_stack([recall.state, overview / 2]))
        if not self.picks.alike:
            return (remembered, None), Scene(state, recall.ledger, None)
        sums = self.context_sums.read(sums, events)
        return (remembered, sums[-1]), Scene(state, recall.ledger, sums)

    def score(self, scene: Scene, above: Above, candidates: Candidates) -> Scores:
        outputs, _ = self.scorer(scene.state, scene.ledger, above, candidates)
        scores = Scores(outputs[..., 0], outputs[..., 1:], self.value(scene.state)[:, 0])
        if scene.sums is not None:
            by_sums = self.context_sums.score(scene.sums, candidates)
            scores = jax.tree.map(jnp.add, by_sums, scores)
        return scores._replace(logits=jnp.where(candidates.available, scores.logits, UNAVAILABLE_LOGIT))


class ContextSums(nn.Module):
    """Discounted sums for each context, where a candidate's first features are its dot products with them.

    All contexts share the weights, as in the paper's model, so a few users teach what holds for the others.
    """

    spec: Spec
    width: int

    def setup(self) -> None:
        # The sums start out remembering from one step to the whole episode, a pair for each length.
        lengths = jnp.repeat(jnp.geomspace(1.2, max(self.spec.horizon, 2), SUMS // 2), 2)
        self.decay = self.param("decay", lambda key: jnp.log(lengths - 1))
        self.added = nn.Sequential([_input_layer(self.width), nn.relu, _small_layer(SUMS)])
        self.beliefs = _small_layer(BELIEFS)
        self.worth = _input_layer(max(self.width // BELIEFS, 1))
        self.appeal = _small_layer(BELIEFS)
        self.of_candidate = _input_layer(self.width)
        self.of_sums = nn.Dense(self.width)
        self.policy = output_layer(1)
        self.value = nn.Sequential([_input_layer(self.width), nn.relu, output_layer(1)])

    def read(self, before: Array | None, events: Events) -> Array:
        """[N, X, K]. `before`, [X, K], is from the step before the first."""
        contexts = self.spec.num_contexts
        products = events.last_keys[..., :contexts]
        drawn = jax.nn.one_hot(events.last_context, contexts)
        is_last = jnp.arange(contexts) == contexts - 1  # whose logit is fixed
        common = jnp.sum(drawn * products, -1, keepdims=True), products[..., -1:], drawn[..., -1:]
        added = self.added(jnp.stack(jnp.broadcast_arrays(products, drawn, is_last, *common), -1)).mean(1)
        # The root keeps the sums at a like size for every decay.
        added = jnp.where((events.step > 0)[:, None, None], jnp.sqrt(nn.sigmoid(-self.decay)) * added, 0)
        decays = jnp.broadcast_to(nn.sigmoid(self.decay), added.shape)
        return fade(jnp.zeros(()) if before is None else before, decays, added)

    def score(self, sums: Array, candidates: Candidates) -> Scores:
        """By what each candidate is worth in the mean over the contexts, under each belief."""
        beliefs = self.beliefs(sums)
        products = candidates.features[..., : self.spec.num_contexts, None]
        worth = jnp.concatenate([products, nn.relu(self.worth(products))], -1)
        # A belief may lean toward the contexts that a candidate pleases, since it can make those likelier.
        probs = jax.nn.softmax(beliefs[:, None, None] + self.appeal(worth), 3)
        expected = jax.lax.collapse(jnp.einsum("ndcxb,ndcxw->ndcbw", probs, worth), 3)
        summary = symlog(jnp.column_stack([sums.mean(1), sums[:, -1]]))
        hidden = nn.relu(self.of_candidate(expected) + self.of_sums(summary)[:, None, None])
        logits = self.policy(jnp.concatenate([expected, hidden], -1))[..., 0]
        # The value's errors are large, and would drown what the contexts teach the sums.
        offered = jnp.where(candidates.available[:, 0, :, None], expected[:, 0], 0)
        known = jax.lax.stop_gradient(jnp.column_stack([offered.max(1), offered.mean(1), summary]))
        return Scores(logits, beliefs[:, None, None, :, 0], self.value(known)[:, 0])


def _inputs(picks: Picks, seen: Observation) -> dict[str, Array]:
    inputs = {
        "shared": seen.shared,
        "overview": picks.overview(seen),
        "reward": jnp.array([seen.last_reward]),
    }
    if catalogue := picks.catalogue(seen):
        inputs["features"] = catalogue.features
    return inputs


def _offer(picks: Picks, normalisers: dict[str, Normaliser], seen: Observation) -> Offer:
    inputs = {name: normalisers[name](each) for name, each in _inputs(picks, seen).items()}
    if catalogue := picks.catalogue(seen):
        catalogue = catalogue._replace(features=inputs["features"])
    return Offer(inputs["shared"], inputs["overview"], inputs["reward"][0], catalogue)


def _events(picks: Picks, before: Offer, offer: Offer, seen: Observation) -> Events:
    last = Last.of(picks, seen, before.shared, before.catalogue, offer.last_reward)
    return Events.of(picks, offer.shared, seen.step, last)


def _at(table: Array, taken: Array) -> Array:
    """From [N, d, C, ...] to [N, d, ...]."""
    return table[*jnp.indices(taken.shape, sparse=True), taken]
