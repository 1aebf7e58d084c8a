import numpy as np
import pytest
import scipy.special

from dczero.runs.config.env import EnvConfig
from dczero.runs.tabular_models import build_model
from envs import InputError, MarkovDcmdp
from envs.generators import GENERATORS, random_markov, random_model, random_termdp, rescorla_wagner


@pytest.mark.parametrize("name", GENERATORS)
def test_a_seed_fixes_the_model(name):
    def document(seed):
        return build_model(EnvConfig(model=name, seed=seed, horizon=5, actions=4)).to_document()

    assert document(1) == document(1) != document(2)
    assert document(1)["horizon"] == 5
    assert np.shape(document(1)["reward"])[1] == 4
    assert 0 <= np.min(document(1)["reward"]) <= np.max(document(1)["reward"]) <= 1


def test_random_models_have_one_good_action_for_each_state_and_context():
    model = random_model(states=5, actions=4, horizon=6, per_step=True)
    assert model.reward.shape == (6, 5, 4, 3) and not model.stationary
    assert ((model.reward >= 0.8).sum(2) == 1).all() and ((model.reward <= 0.2).sum(2) == 3).all()


def test_rescorla_wagner_moves_engagement_by_the_taste_asked_about():
    model = rescorla_wagner(tastes=[1, 0, -1], feature_scale=0.5)
    np.testing.assert_array_equal(model.features[0, ..., 0], np.tile([[0.5], [0], [-0.5]], (4, 1, 2)))
    np.testing.assert_array_equal(model.transition[0, 2].argmax(-1), [[1, 0], [2, 0], [3, 0]])
    assert not model.reward[..., 1].any()


def test_a_termdp_seldom_ends_at_once():
    model = random_termdp(horizon=7)
    assert scipy.special.expit(model.temperature * model.initial_sigma) == pytest.approx(0.05)
    assert model.alpha == 1 and model.terminal_states == (2,)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": "termdp", "contexts": 3}, "env.contexts does not apply"),
        ({"model": "markov", "alpha": 0.5}, "env.alpha does not apply"),
        ({"model": "engagement", "states": 3}, "env.states cannot change a model file"),
        ({"model": "randm"}, "no such model file.*generators are random"),
        ({"model": "random", "states": 10**6}, "lower states"),
    ],
)
def test_bad_requests_name_the_key(keys, message):
    with pytest.raises(InputError, match=message):
        build_model(EnvConfig(**keys))


def test_a_markov_dcmdp_checks_its_tables():
    tables = vars(random_markov())
    with pytest.raises(InputError, match="context_transition must hold probabilities"):
        MarkovDcmdp(**tables | {"context_transition": 2 * tables["context_transition"]})
    with pytest.raises(InputError, match="initial_contexts must have shape"):
        MarkovDcmdp(**tables | {"initial_contexts": np.ones(1)})
