"""The parts of `default`, each against a loop, a closed form or the true model."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.stats

from dczero.agents.default import losses
from dczero.agents.default.contest import FIRST_RIVAL, GREEDY, HOT, Contest
from dczero.agents.default.exploration import Finds
from dczero.agents.default.network import Outlook, Predicted, values
from dczero.agents.default.planning import PaperModel, sigma_logits
from dczero.agents.default.replay import Offer, Replay, Steps, shortlist
from dczero.agents.default.statistics import Statistics
from dczero.nets.candidates import Candidates, Picks
from envs import Spec

CANDIDATES, CONTEXTS = 3, 2
SPEC = Spec(horizon=4, num_actions=CANDIDATES, num_contexts=CONTEXTS, alpha=0.8, temperature=1.0)
PICKS = Picks(SPEC, by_id=True, alike=0)


def random_steps(step, picks=1):
    random, size = np.random.default_rng(0), (*np.shape(step), picks)
    ids = np.broadcast_to(np.arange(CANDIDATES), (*size, CANDIDATES))
    nothing = np.zeros((*np.shape(step), 0))
    steps = Steps(
        offer=Offer(nothing, nothing, Candidates(ids, np.zeros((*ids.shape, 0)), ids >= 0)),
        step=np.asarray(step),
        chances=random.dirichlet(np.ones(CANDIDATES), size),
        taken=random.integers(CANDIDATES, size=size),
        context=random.integers(CONTEXTS, size=size),
        reward=random.normal(size=np.shape(step)),
        terminated=np.zeros(np.shape(step), bool),
        valid=np.ones(np.shape(step), bool),
        coins=np.zeros((*size, 1), bool),
    )
    return jax.tree.map(jnp.asarray, steps)


def random_weights(module, *inputs):
    random = np.random.default_rng(1)
    shapes = jax.eval_shape(module.init, jax.random.key(0), *inputs)
    return jax.tree.map(lambda part: jnp.asarray(0.5 * random.normal(size=part.shape), float), shapes)


@pytest.mark.parametrize("picks", [1, 2])
def test_with_a_lambda_of_1_the_target_is_the_return_without_luck_and_regret(picks, monkeypatch):
    monkeypatch.setattr(losses, "LAMBDA_RANGE", (1.0, 1.0))
    monkeypatch.setattr(losses, "CLOSE", 1e9)
    steps, random = random_steps([0, 1, 2, 3, 0, 1], picks), np.random.default_rng(2)
    tables = random.normal(size=(4, 6, picks, CANDIDATES, CONTEXTS))
    predicted = Predicted(*jnp.asarray(tables), jnp.asarray(random.normal(size=(6, picks))))
    statistics = Statistics.start(PICKS, steps.offer)._replace(return_range=jnp.array([-1e3, 1e3]))
    recent = jax.tree.map(jnp.float32, losses.FIRST_MEASURES)

    @jax.jit
    def compute():
        outlook = Outlook.of(SPEC, 1.0, statistics, steps.step, jnp.arange(picks) == picks - 1)
        trusted = values(predicted, outlook, steps.offer.candidates.available, 1.0)
        errors = losses.lambda_error(predicted, trusted, steps, outlook, statistics, recent)
        parts = losses.happened(steps, jnp.sinh(predicted.reward))
        return trusted.q.max(-1), losses.happened(steps, trusted.later), parts, errors

    best, later, parts, (error, is_known) = jax.device_get(compute())
    # The first episode, with its picks in a row. The last pick of a step is paid what the others left.
    paid = parts[:4].copy()
    paid[:, -1] += steps.reward[:4] - parts[:4].sum(1)
    worth = (parts + later)[:4].ravel()
    worth[-1] = parts[3, -1]
    corrected = paid.ravel() - (worth - best[:4].ravel())
    expected = np.cumsum(corrected[::-1])[::-1][1:]
    np.testing.assert_allclose((later + error)[:4].ravel()[:-1], expected, atol=1e-4)
    assert is_known[:, -1].tolist() == [True, True, True, False, True, False]


def test_an_ending_that_the_model_did_not_foresee_reaches_the_steps_before_it(monkeypatch):
    """With one candidate and one response nothing else is luck, so the target is the real return."""
    monkeypatch.setattr(losses, "LAMBDA_RANGE", (1.0, 1.0))
    steps, random = random_steps([0, 1, 2, 0]), np.random.default_rng(3)
    steps = steps._replace(taken=0 * steps.taken, context=0 * steps.context, terminated=steps.step == 2)
    candidates = steps.offer.candidates._replace(available=steps.offer.candidates.ids == 0)
    steps = steps._replace(offer=steps.offer._replace(candidates=candidates))
    tables = random.normal(size=(4, 4, 1, CANDIDATES, 1))
    predicted = Predicted(*jnp.asarray(tables), jnp.asarray(random.normal(size=(4, 1))))
    statistics = Statistics.start(PICKS, steps.offer)._replace(
        return_range=jnp.array([-1e3, 1e3]), ended=jnp.ones(())
    )
    outlook = Outlook.of(SPEC, 0.9, statistics, steps.step, jnp.array([True]))
    trusted = values(predicted, outlook, candidates.available, 1.0)
    recent = jax.tree.map(jnp.float32, losses.FIRST_MEASURES)

    error, _ = losses.lambda_error(predicted, trusted, steps, outlook, statistics, recent)
    targets = (losses.happened(steps, trusted.later) + error)[:2, 0]
    np.testing.assert_allclose(targets, [steps.reward[1] + 0.9 * steps.reward[2], steps.reward[2]], atol=1e-4)


def test_the_usual_span_after_a_step_is_the_mean_over_the_episodes_that_went_on():
    lengths = np.array([1, 3, 2, 4, 3, 3])
    step = np.tile(np.arange(4), (len(lengths), 1))
    steps = random_steps(step)._replace(
        valid=step < lengths[:, None], terminated=step == lengths[:, None] - 1
    )
    statistics = Statistics.start(PICKS, steps.offer)
    for batch in slice(0, 2), slice(2, 6):
        statistics = statistics.counted(jax.tree.map(lambda part, batch=batch: part[batch], steps), 0.5)

    spans = [
        np.mean([sum(0.5**lag for lag in range(length - done)) for length in lengths if length > done])
        for done in (1, 2, 3)
    ]
    np.testing.assert_allclose(statistics.spans, [*spans, 0], rtol=1e-6)
    assert statistics.ended_share == pytest.approx(5 / 6)


def test_a_picks_part_of_the_reward_allows_for_the_click_that_it_takes_from_the_pick_above():
    """Item 0 is first, and the user clicks at most one. The appealing item 1 pays little, and costs most."""
    appeal, pay = np.array([1.0, 4.0, 0.5]), np.array([1.0, 0.3, 0.4])
    second, clicked = np.repeat([1, 2], 3), np.tile([0, 1, 2], 2)  # the position; 2 is no click
    weights = np.choose(clicked, [appeal[0], appeal[second], 1.0])
    chances = weights / (appeal[0] + appeal[second] + 1)
    rewards = np.choose(clicked, [pay[0], pay[second], 0.0])
    steps = random_steps(np.zeros(6, int), 2)._replace(
        taken=np.column_stack([0 * second, second]), context=clicked[:, None] == [0, 1], reward=rewards
    )
    steps = steps._replace(context=steps.context.astype(int))
    outlook = Outlook.of(SPEC, 1.0, Statistics.start(PICKS, steps.offer), steps.step, jnp.arange(2) == 1)
    adam = optax.adam(optax.linear_schedule(0.05, 0.0, 2000))

    def loss(tables):
        logits, reward = jnp.broadcast_to(tables[:, None], (2, 6, *tables.shape[1:]))
        return chances @ losses.model_loss(
            Predicted(logits, reward, 0 * reward, None, None), steps, outlook
        ).sum(1)

    def update(_, carry):
        change, state = adam.update(jax.grad(loss)(carry[0]), carry[1])
        return carry[0] + change, state

    start = jnp.zeros((2, 2, CANDIDATES, CONTEXTS))
    logits, reward = jax.lax.fori_loop(0, 2000, update, (start, adam.init(start)))[0]
    parts = np.sum(jax.nn.softmax(logits) * np.sinh(reward), -1)
    np.testing.assert_allclose(
        parts[0, 0] + parts[1, 1:], (chances * rewards).reshape(2, 3).sum(1), atol=2e-3
    )


def test_a_shortlists_chances_give_the_mean_of_the_whole_catalogue():
    picks = Picks(Spec(1, 100, 1, 0.0, 1.0), by_id=True, alike=0)
    random = np.random.default_rng(0)
    available = np.arange(100) % 3 > 0
    chances = available * random.exponential(size=100) ** 3
    chances, table = chances / chances.sum(), random.normal(size=100)
    taken, uniforms = random.choice(100, 3000, p=chances), random.uniform(size=(3000, 16))
    keep = jax.vmap(
        lambda *own: shortlist(picks, jnp.asarray(chances), own[0], jnp.asarray(available), own[1])
    )
    places, kept, place = jax.device_get(jax.jit(keep)(taken, uniforms))
    assert np.sum(kept * table[places], 1).mean() == pytest.approx(chances @ table, abs=0.02)
    assert available[places].all() and (places[np.arange(3000), place] == taken).all()
    assert (places == chances.argmax()).any(1).all()


def test_a_row_has_whole_episodes_and_begins_with_a_new_one_or_a_treasure():
    lengths = np.array([1, 4, 2, 3, 2])
    episodes = random_steps(np.tile(np.arange(4), (5, 1)))
    valid = np.arange(4) < lengths[:, None]
    episodes = episodes._replace(valid=valid, reward=valid * jnp.array([1.0, 2, 50, 4, 5])[:, None])
    replay = Replay.empty(jax.tree.map(lambda part: part[:1], episodes), 0.0, 1).add(episodes)
    uniforms = np.random.default_rng(0).uniform(size=(2000, 4))
    draw = jax.jit(jax.vmap(replay.row, (0, None, None)))
    plain, treasured = (draw(uniforms, -1, replay.count_above(least)) for least in (np.inf, 60.0))
    assert plain.valid.all() and (draw(uniforms, 1, replay.count_above(60.0)).reward[:, 0] == 4).all()
    goes_on = np.asarray(plain.step[:, 1:] > 0)
    length = np.select([plain.reward == each for each in (1, 2, 50, 4, 5)], lengths)
    assert (goes_on == (plain.step < length - 1)[:, :-1]).all()
    usual, raised = (float(np.mean(rows.reward[:, 0] == 50)) for rows in (plain, treasured))
    assert usual == pytest.approx(0.6**0.5 - 0.4**0.5, abs=0.02)
    assert raised == pytest.approx(0.15 + 0.85 * usual, abs=0.02)


@pytest.fixture(scope="module")
def paper_model():
    model, steps = PaperModel(PICKS, 4, 1, SPEC.alpha, True), random_steps([0, 1, 2, 3, 0, 1])
    inputs = steps.offer.shared, steps.step, steps.picked.at((slice(None), 0)), steps.context[:, 0]
    weights = random_weights(model, *inputs)
    weights["params"]["decay"] *= 0
    return model.bind(weights), inputs


def test_one_sum_is_the_papers_sigma(paper_model):
    model, (shared, step, picked, context) = paper_model
    features = jax.jit(model.added)(shared, picked, context)
    logits = jax.jit(
        lambda: model(shared, step, picked, context).logits - model.outcomes(shared, picked).logits
    )()
    for place in range(len(step)):
        if step[place] == 0:
            sigma = model.first_sigma()
        np.testing.assert_allclose(logits[place], [sigma[0, 0], 0], atol=1e-4)
        sigma = SPEC.alpha * sigma + features[place]


def test_the_plan_is_the_best_habit(paper_model):
    model = paper_model[0]
    actions, shared = jnp.arange(CANDIDATES), jnp.zeros((CANDIDATES, 0))
    catalogue = Candidates(actions, shared, actions >= 0)
    outcomes, added = jax.jit(
        lambda: (
            model.outcomes(shared, catalogue),
            [model.added(shared, catalogue, 0 * actions + x) for x in (0, 1)],
        )
    )()
    returns = []
    for held in *range(CANDIDATES), None:
        sigma, total = np.asarray(model.first_sigma()), 0.0
        for _ in range(SPEC.horizon):
            probs = np.asarray(jax.nn.softmax(sigma_logits(sigma) + outcomes.logits))
            means = np.sum(probs * np.sinh(outcomes.reward), 1)
            action = means.argmax() if held is None else held
            total += means[action]
            sigma = SPEC.alpha * sigma + sum(probs[action, x] * added[x][action] for x in (0, 1))
        returns.append(total)
    plan = jax.jit(model.plan)(Offer(shared[0], shared[0], catalogue), jnp.zeros(()))
    assert plan.forecast == pytest.approx(max(returns), rel=1e-4) == returns[plan.held]


@pytest.mark.parametrize(
    ("player", "lead", "leader"),
    [(FIRST_RIVAL, 0.0, GREEDY), (FIRST_RIVAL, 0.2, FIRST_RIVAL), (HOT, 0.2, GREEDY), (HOT, 0.5, HOT)],
)
def test_the_plan_acts_at_first_and_then_whoever_is_clearly_ahead(player, lead, leader):
    players, noise = np.arange(400) % 4, np.repeat(np.tile([1.0, -1], 50), 4)
    assert Contest.start(1).leader == FIRST_RIVAL and Contest.start(0).leader == GREEDY
    scores = 1e3 + noise + lead * (players == player)
    contest = Contest.start(1).updated(players, scores, players >= 0, 0)
    expected = scipy.stats.ttest_ind(scores[players == player], scores[players == GREEDY]).statistic
    assert contest.leader == leader and float(contest.leads[player]) == pytest.approx(expected, abs=0.01)


def test_boldness_lasts_only_while_it_finds_more_than_other_episodes():
    is_bold = np.arange(4000) % 2 == 0
    shares = [
        Finds.start().updated(np.where(is_bold, 0.5, other), 0.0 * is_bold, is_bold, 0, 1)
        for other in (0, 0.6)
    ]
    assert [float(each.bold_share) for each in shares] == pytest.approx([0.6, 0.05])
