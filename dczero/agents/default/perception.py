"""What the agent makes of observations: while it acts, and for the replay.

Letters: H steps, N steps in a row, d picks, C candidates.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dczero.agents.default.fit import Fit, fits_pasts
from dczero.agents.default.replay import SHORTLIST, Offer, Steps, shortlist
from dczero.agents.default.statistics import Statistics
from dczero.core.trajectory import Trajectory
from dczero.nets.candidates import Candidates, Picks
from dczero.nets.memory import Events, Last
from dczero.nets.picking import Drawn
from dczero.nets.scorer import describe_logits
from envs.dcmdp import Observation


def read_offer(picks: Picks, seen: Observation, fit: Fit | None, fits_past: Any) -> Offer:
    catalogue: Any = picks.catalogue(seen)
    if not fit:
        return Offer(seen.shared, picks.overview(seen), catalogue)
    # The fit's logits stand for its own memory.
    logits = fit.response_logits(fits_past, catalogue.ids)
    return Offer(
        seen.shared, picks.overview(seen, describe_logits(logits)), catalogue._replace(logits=logits)
    )


def last_step(picks: Picks, statistics: Statistics, before: Offer, seen: Observation) -> Last:
    reward = seen.last_reward / statistics.reward_unit.size
    return Last.of(picks, seen, before.shared, before.candidates, reward)


def replayed_events(picks: Picks, steps: Steps) -> Events:
    own = Last(steps.offer.shared, steps.picked, steps.context, steps.reward)
    last = jax.tree.map(lambda part: jnp.roll(part, 1, 0), own)
    return Events.of(picks, steps.offer.shared, steps.step, last)


def stored(
    picks: Picks, fit: Fit | None, members: int, key: Array, episode: Trajectory, drawn: Drawn | None
) -> Steps:
    """One episode as the replay keeps it. Only a continuous control needs to tell how it was `drawn`."""
    horizon = len(episode.valid)
    if drawn is None:
        assert episode.probs is not None
        drawn = Drawn.of_probs(picks, episode.probs, episode.action)

    def of_step(seen: Observation, past: Any, drawn: Drawn, uniforms: Array) -> tuple[Offer, Array, Array]:
        offer = read_offer(picks, seen, fit, past)

        def of_pick(position: Array, own: Drawn, uniforms: Array) -> tuple[Candidates, Array, Array]:
            if picks.spec.controls:
                candidates = picks.of_control(position, own.values, seen.available)
            else:
                candidates = offer.candidates.without(drawn.taken, position)
            places, chances, taken = shortlist(picks, own.chances, own.taken, candidates.available, uniforms)
            return candidates.at(places), chances, taken

        candidates, chances, taken = jax.vmap(of_pick)(jnp.arange(picks.count), drawn, uniforms)
        return offer._replace(candidates=candidates), chances, taken

    uniforms = jax.random.uniform(key, (horizon, picks.count, members + SHORTLIST))
    pasts = fit and fits_pasts(fit, episode.observation)
    offer, chances, taken = jax.vmap(of_step)(episode.observation, pasts, drawn, uniforms[..., members:])
    return Steps(
        offer=offer,
        step=jnp.arange(horizon),
        chances=chances,
        taken=taken,
        context=jax.vmap(picks.responses)(episode.context),
        reward=episode.reward,
        terminated=episode.terminated,
        valid=episode.valid,
        coins=uniforms[..., :members] < 0.5,
    )
