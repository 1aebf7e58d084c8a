"""A program is shared by runs that differ in real numbers, and never by runs that differ in anything else."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dczero.agents.shipped import agent_template, shipped_agent
from dczero.core import programs
from dczero.core.programs import Program
from dczero.core.templates import env_template
from dczero.runs.building import trainer_for
from dczero.runs.config.loading import flatten, load_config
from dczero.runs.config.train import TrainConfig
from dczero.runs.env_building import build_env
from dczero.runs.env_source import load_source
from envs import InputError, LogisticEnv
from envs.dcmdp import Spec
from envs.machine import GRAPHS, repeatable_jit
from envs.tracing import told_spec


def test_a_program_is_refused_for_what_it_needs_on_the_way_too(monkeypatch):
    monkeypatch.setattr(programs, "total_memory", lambda: 10**7)
    median = Program(lambda row: jnp.sort(jnp.outer(row, row).ravel())[row.size**2 // 2], "the size")
    assert median(np.arange(1, 4, dtype=np.float32)) == 3
    if jax.default_backend() == "cpu":
        with pytest.raises(InputError, match=r"of memory.*lower the size"):
            median(np.ones(2000, np.float32))


def environment(*overrides):
    config = load_config(TrainConfig, "debug", ["env.horizon=3", *overrides]).env
    return build_env(config, load_source(config))


@pytest.mark.parametrize(
    "pair",
    [
        *(("", each) for each in ("seed=1", "actions=5", "contexts=3", "horizon=4")),
        *(("", each) for each in ("fresh_slate=true", "model=engagement")),
        ("leave_rate=0.1", "leave_rate=0.2"),
        ("model=random", "model=random seed=1"),
    ],
)
def test_environments_that_differ_have_different_identities(pair):
    first, again, second = (
        env_template(environment(*(f"env.{key}" for key in keys.split()))) for keys in (pair[0], *pair)
    )
    assert None is not first.identity == again.identity != second.identity


def test_an_environment_with_a_users_function_has_no_identity():
    def nothing(*given):
        return 0.0

    env = LogisticEnv(start=0.0, reward=nothing, transition=nothing, horizon=2, actions=2, contexts=1)
    assert env_template(env).identity is None


@pytest.mark.parametrize("name", ["debug", "default"])
def test_every_setting_of_an_agent_is_an_open_number_or_in_its_identity(name):
    def template(*overrides):
        config = load_config(TrainConfig, name, overrides)
        return agent_template(shipped_agent(config, Spec(3, 2, 2, 0.5, 1.0)), config)

    base, config = template(), load_config(TrainConfig, name)
    theirs = {"seeds", "steps", "env", "evaluation", "checkpoint", "compiler", "start_from"}
    settings = flatten(config.model_dump(exclude=theirs)).items()
    sizes = {key: value for key, value in settings if isinstance(value, int | float)}
    assert len(sizes) > 35
    for key, value in sizes.items():
        other = (
            not value if isinstance(value, bool) else value / 2 + 0.1 if type(value) is float else 2 * value
        )
        changed = template(f"{key}={other}")
        assert changed.identity != base.identity or changed.numbers == base.numbers | {key: other}, key


MUZERO_NUMBERS = (
    "agent.discount=0.7 agent.optimism=0.3 optimizer.learning_rate=0.02 optimizer.weight_decay=0.3 "
    "optimizer.max_grad_norm=2 optimizer.final_share=0.4 ensemble.learning_rate=0.07 learner.td_lambda=0.2 "
    "learner.value_weight=3 learner.reward_weight=0 learner.policy_weight=7 learner.consistency_weight=9 "
    "search.value_scale=0.6 actor.epsilon=0.3"
)


@pytest.mark.parametrize(
    ("config", "numbers"),
    [
        ("debug search.simulations=0", MUZERO_NUMBERS),
        ("default actor.epsilon=0.1 forecast.repeats=false", f"{MUZERO_NUMBERS} learner.replay_ratio=0.5"),
        (
            "default agent.name=ppo",
            "agent.options.discount=1 agent.options.learning_rate=0.3 agent.options.clip=0",
        ),
    ],
    ids=["paper", "forecast", "ppo"],
)
@pytest.mark.slow
def test_runs_that_differ_in_numbers_have_one_program(config, numbers):
    def traced(words, env):
        config = load_config(TrainConfig, words[0], words[1:])
        trainer = trainer_for(shipped_agent(config, told_spec(env)), env, config)

        def iteration(seeds, values):
            learnt = trainer.compiled_init.function(seeds, values)
            each = seeds, seeds.astype(np.uint32), seeds >= 0
            episodes = trainer.compiled_play[trainer.episodes].function(
                learnt.weights, *each, np.uint32(0), np.bool_(True), values
            )[0]
            return trainer.compiled_learn.function(learnt, episodes, *each, values)

        return jax.jit(iteration).lower(trainer.seeds, trainer._numbers).as_text(), np.concatenate(
            trainer._numbers, axis=1
        )

    first, values = traced(config.split(), environment())
    second, others = traced(
        f"{config} {numbers}".split(), environment("env.alpha=0.5", "env.dynamics=novelty")
    )
    # α and η of the agent and of the environment, the dynamics, and the α that the paper's DCZero is told
    implied = 6 if config.startswith("debug") else 5
    assert hash(first) == hash(second) and (values != others).sum() == len(numbers.split()) + implied


@pytest.mark.parametrize("tuned", [False, True])
def test_a_gpu_gets_repeatable_programs_unless_the_config_trades_that(tuned, monkeypatch):
    """A CPU's compiler checks the name and the value of every option too."""
    monkeypatch.setenv("XLA_FLAGS", "")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    config = load_config(TrainConfig, "debug", ["agent.name=ppo", f"compiler.tuned_kernels={tuned}"])
    env = environment()
    trainer = trainer_for(shipped_agent(config, told_spec(env)), env, config)
    for program in trainer.compiled_init, trainer.compiled_learn, *trainer.compiled_play.values():
        assert program._options.get("xla_gpu_deterministic_ops", False) is not tuned
        assert "WHILE" in program._options["xla_gpu_enable_command_buffer"]
    assert Program(jnp.sum, "", tuned_kernels=tuned)(np.ones(3, np.float32)) == 3


def test_other_programs_get_a_gpus_options_only_where_jax_allows_any(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert repeatable_jit(jnp.sum, on_gpu=GRAPHS)(np.ones(3)) == 3
    misspelt = repeatable_jit(jnp.sum, on_gpu={"xla_gpu_no_such_option": True})
    assert jax.jit(lambda: misspelt(np.ones(3)))() == 3
    with pytest.raises(jax.errors.JaxRuntimeError, match="xla_gpu_no_such_option"):
        misspelt(np.ones(3))
