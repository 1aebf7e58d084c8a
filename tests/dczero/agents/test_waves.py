"""The search in waves decides as `mctx.gumbel_muzero_policy` does, on random models."""

import functools

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pytest

from dczero.agents.paper.config import SearchConfig
from dczero.agents.paper.waves import search_in_waves, wave_widths

MODELS = 96
STATES = 12


def random_models(actions):
    """Tables over a few states. Q and the prior weigh about alike, so that both decide."""
    random = np.random.default_rng(actions)
    edges = MODELS, STATES, actions
    models = {
        "logits": random.normal(size=edges),
        "value": random.normal(size=(MODELS, STATES)),
        "reward": random.normal(size=edges),
        "discount": random.uniform(0.5, 1, edges),
        "following": random.integers(STATES, size=edges),
        "available": random.uniform(size=(MODELS, actions)) < random.uniform(0.2, 1.2, (MODELS, 1)),
        "gumbel_scale": np.arange(MODELS) % 2.0,
    }
    models["available"][np.arange(MODELS), random.integers(actions, size=MODELS)] = True
    # An untrained model, in which all actions tie.
    for name in "logits", "value", "reward":
        models[name][:8] = 0
    return models


def expand(model, state, action):
    child = model["following"][state, action]
    edge = mctx.RecurrentFnOutput(
        reward=model["reward"][state, action],
        discount=model["discount"][state, action],
        prior_logits=model["logits"][child],
        value=model["value"][child],
    )
    return edge, child


def root_of(model):
    return mctx.RootFnOutput(prior_logits=model["logits"][0], value=model["value"][0], embedding=jnp.int32(0))


def in_waves(config, masked, key, model):
    return search_in_waves(
        key,
        config,
        root_of(model),
        model["available"] if masked else None,
        model["gumbel_scale"],
        expand_root=functools.partial(expand, model, 0),
        expand=functools.partial(expand, model),
    )


def one_at_a_time(config, masked, key, model):
    result = mctx.gumbel_muzero_policy(
        params=None,
        rng_key=key,
        root=jax.tree.map(lambda part: part[None], root_of(model)),
        recurrent_fn=lambda _, key, action, state: expand(model, state, action),
        num_simulations=config.simulations,
        invalid_actions=~model["available"][None] if masked else None,
        max_depth=config.max_depth,
        max_num_considered_actions=min(config.considered_actions, config.simulations),
        qtransform=functools.partial(
            mctx.qtransform_completed_by_mix_value, value_scale=config.value_scale, rescale_values=False
        ),
        gumbel_scale=model["gumbel_scale"],
    )
    return result.action[0], result.action_weights[0], result.search_tree.summary().value[0]


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("actions", "simulations", "considered", "max_depth", "masked"),
    [
        (6, 8, 16, 4, False),  # the shipped search
        (5, 13, 4, 3, True),
        slow(12, 32, 8, 9, False),  # a budget that divides evenly
        slow(9, 41, 7, 2, True),
        slow(9, 4, 16, 4, True),  # one wave
        slow(4, 9, 16, 1, False),
        slow(3, 5, 1, 4, True),
    ],
)
def test_waves_decide_as_mctx_does(actions, simulations, considered, max_depth, masked):
    config = SearchConfig(
        simulations=simulations, considered_actions=considered, max_depth=max_depth, value_scale=0.02
    )
    models = random_models(actions)
    keys = jax.random.split(jax.random.key(0), MODELS)

    def run(search):
        return jax.device_get(jax.jit(jax.vmap(functools.partial(search, config, masked)))(keys, models))

    searched = run(in_waves)
    action, policy, value = run(one_at_a_time)
    np.testing.assert_array_equal(searched.action, action)
    np.testing.assert_allclose(searched.policy, policy, atol=1e-5)
    np.testing.assert_array_equal(searched.child, models["following"][np.arange(MODELS), 0, action])
    # A lone action is visited once, where mctx spends the whole budget on it.
    has_choice = models["available"].sum(1) > 1 if masked else slice(None)
    np.testing.assert_allclose(searched.value[has_choice], value[has_choice], atol=1e-5)


def test_the_first_visit_of_a_wave_weighs_q_less_than_the_others():
    """Of three actions, the first leads while Q weighs 51, and comes last once it weighs 52."""
    config = SearchConfig(simulations=5, max_depth=1, value_scale=1.0)
    model = {
        "logits": jnp.array([[0.0, -51.4, -51.6]]),
        "value": jnp.zeros(1),
        "reward": jnp.array([[0.0, 1.0, 1.0]]),
        "discount": jnp.ones((1, 3)),
        "following": jnp.zeros((1, 3), int),
        "gumbel_scale": 0.0,
    }
    searched = jax.jit(functools.partial(in_waves, config, False))(jax.random.key(0), model)
    # The first action gets two of the five visits, and each of the other three returns 1.
    assert searched.value == pytest.approx(3 / 6)


def test_the_waves_spend_the_budget_and_never_widen():
    assert wave_widths(simulations=8, considered=6) == [6, 2]
    for simulations in range(1, 70):
        for considered in range(1, simulations + 1):
            widths = wave_widths(simulations, considered)
            assert sum(widths) == simulations
            assert widths[0] == considered and widths == sorted(widths, reverse=True)
