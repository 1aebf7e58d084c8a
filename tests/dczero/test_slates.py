"""Environments that ask for slates, and the agents in them."""

import itertools
import runpy
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import dczero
from dczero.cli.main import main
from dczero.core.rollout import Stream
from dczero.gym.env import GymEnv
from dczero.runs.comparison import reference_returns
from envs import GymnasiumEnv, InputError, LogisticEnv, Observation, check_contract, suite

AISLE = Path(__file__).with_name("aisle.py")
aisle = SimpleNamespace(**runpy.run_path(AISLE))


def plain(**changes):
    settings = {
        "start": 0,
        "reward": lambda state, slate, context: (context == 0).sum(),
        "transition": lambda key, state, slate, context: state,
        "action_logits": lambda state, slate: slate - jnp.arange(3.0),
        "horizon": 2,
        "actions": 4,
        "contexts": 2,
        "slate_size": 3,
    }
    return LogisticEnv(**settings | changes)


def test_each_position_responds_by_its_own_logits_and_random_slates_are_uniform():
    slates = np.array(list(itertools.permutations(range(4), 3)))
    mean = 2 * scipy.special.expit(slates - np.arange(3)).sum(1).mean()
    assert reference_returns(plain(), 8000, Stream.TESTING)["random"].mean() == pytest.approx(mean, abs=0.05)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"slate_size": 5}, "cannot be 5 of 4"),
        ({"action_logits": lambda state, slate: jnp.zeros(2)}, r"action_logits must have shape \(3, 1\)"),
        ({"action_logits": None, "draw_context": lambda key, state, slate: 0}, "must give 3 whole numbers"),
        ({"action_logits": None, "draw_context": lambda key, state, slate: slate}, "contexts from 0 to 1"),
        ({"references": {"twice": lambda key, state: jnp.array([0, 1, 0])}}, "must not repeat"),
        ({"observe": lambda state: Observation(jnp.zeros(0), available=jnp.arange(4) < 2)}, "fewer than 3"),
    ],
)
def test_the_contract_names_a_slates_fault(changes, message):
    with pytest.raises(InputError, match=message):
        check_contract(plain(**changes))


@pytest.mark.parametrize("jit", [True, False])
@pytest.mark.parametrize(("slate", "message"), [([1, 1], "repeats an action"), ([1, 0], "is not available")])
@pytest.mark.slow
def test_a_policys_faulty_slate_is_refused(slate, message, jit):
    with pytest.raises(InputError, match=rf"slate \[1, \d\], .*{message}"):
        dczero.evaluate(
            lambda memory, seen, key: (slate, memory), aisle.make(masked=True), episodes=2, jit=jit
        )


@pytest.mark.slow
def test_the_shelfs_best_is_the_best_of_all_plans():
    env = suite.make("shelf", horizon=2, actions=5)
    nothing, noticed = [8, 4, 2, 1], np.array([0.6, 1, 0.3])

    def value(level, steps):
        def worth(slate):
            weights, later = env.appeal[slate] * noticed, following[level]
            moved = np.clip(level + 1 - 2 * env.is_shoddy[slate], 0, 3)
            return later + weights @ (env.margin[slate] + following[moved] - later) / (
                weights.sum() + nothing[level]
            )

        following = np.array([value(each, steps - 1) if steps > 1 else 0 for each in range(4)])
        return max(worth(list(slate)) for slate in itertools.permutations(range(5), 3))

    assert reference_returns(env, 40_000, Stream.TESTING)["best"].mean() == pytest.approx(
        value(1, 2), rel=0.015
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    keys = {
        "env.factory": f"{AISLE}:make",
        "env.options.masked": True,
        "env.horizon": 6,
        "steps": 19_200,  # at half of this, noise still swaps two close slates on some seeds
        "network.width": 16,
    }
    return dczero.train(
        "default",
        keys | {"actor.episodes": 64, "learner.replay_ratio": 0.6},
        out=tmp_path_factory.mktemp("aisle"),
    )


def slates_of(player):
    env, slates = player.env, []
    state = env.reset(key := jax.random.key(0))
    for _ in range(env.spec.horizon):
        slates.append(player.act(env.observe(state)))
        state = env.step(key, state, jnp.array(slates[-1]))[0]
    return np.array(slates)


def test_default_learns_position_and_competition(trained):
    """The items that sell best would take sales from the dear ones, and the second position is the better."""
    open_slates = [aisle.SLATES[(step != aisle.SLATES).all(1)] for step in range(6)]
    best, usual = (sum(pick(aisle.mean_reward(each)) for each in open_slates) for pick in (np.max, np.mean))
    assert aisle.mean_reward(slates_of(trained.player())).sum() > usual + 0.9 * (best - usual)


@pytest.mark.slow
def test_a_server_and_an_export_give_the_players_slates(trained, tmp_path):
    server, first = trained.server(), slates_of(trained.player())[0]
    seen = server.blank_observations(2) | {"available": np.array([np.arange(6) != 0, np.arange(6) == 1])}
    seen["last_action"] -= 1
    seen["last_context"] -= 1
    trained.export(tmp_path / "policy.npz")
    exported = jax.export.deserialize(bytearray(np.load(tmp_path / "policy.npz")["program"])).call
    for act in server.act, exported:
        np.testing.assert_array_equal(act(server.first_memory(2), seen)[1], [first, [-1, -1]])


@pytest.mark.parametrize("name", [pytest.param("ppo", marks=pytest.mark.slow), "slateq"])
def test_the_baselines_learn_slates_from_gymnasium(name, tmp_path):
    theirs = GymEnv(aisle.make(masked=True))
    assert theirs.action_space == gymnasium.spaces.MultiDiscrete([6, 6])
    keys = {"agent.name": name, "steps": 3072, "actor.episodes": 32, "evaluation.episodes": 32}
    keys |= {"network.width": 16, "learner.replay_ratio": 0.5} if name == "slateq" else {}
    env = GymnasiumEnv(theirs, horizon=4, contexts=2, slate=True)
    assert (
        dczero.train("default", keys, env=env, out=tmp_path).evaluate(256)["lead_intervals"]["random"][0] > 0
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["debug", "env.factory=suite:shelf", "env.horizon=4"], "one action at a step"),
        (["default", "agent.name=slateq"], "slateq needs slates"),
    ],
)
def test_an_agent_refuses_what_it_cannot_play(arguments, message, tmp_path, capsys):
    assert main(["train", *arguments, "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err
