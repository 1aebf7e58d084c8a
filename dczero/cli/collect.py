"""`dczero collect`."""

import argparse
import contextlib
import sys
from typing import TYPE_CHECKING

from dczero.cli import arguments
from dczero.core.wording import counted, spelled
from dczero.logs.columns import MAX_ROWS
from dczero.runs.config.loading import load_config
from dczero.runs.config.train import TrainConfig
from dczero.runs.terminal import print_json, progress, say
from envs.errors import InputError

if TYPE_CHECKING:
    from dczero.core.rollout import Actor
    from envs.dcmdp import Environment

_COLUMNS = "user", "step", "action", "response", "reward"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_config(parser)
    policy = "one of the environment's references, or the folder of a run (default: random)"
    parser.add_argument("--policy", default="random", metavar="NAME|RUN", help=policy)
    parser.add_argument(
        "--explore",
        type=float,
        default=0.0,
        metavar="SHARE",
        help="of random actions that a reference takes (default: 0)",
    )
    advised = "play a run as `dczero advise` would: at the share that its estimate vouches for"
    parser.add_argument("--advised", action="store_true", help=advised)
    arguments.add_episodes(parser)
    arguments.add_run_seed(parser)
    parser.add_argument(
        "--out", type=arguments.path, metavar="LOG", required=True, help="such as log.csv or log.parquet"
    )
    arguments.add_force(parser)
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    config = load_config(TrainConfig, args.config, args.overrides)
    if not 0 <= args.explore <= 1:
        raise InputError(f"--explore must be from 0 to 1, got {args.explore}")

    from dczero.logs.collection import collect
    from dczero.runs.comparison import return_interval
    from dczero.runs.env_building import build_env
    from dczero.runs.env_source import load_source
    from dczero.runs.table_files import check_target, write_table

    check_target(args.out, _COLUMNS, args.force)
    # What a user's code prints must not spoil `--json`.
    with contextlib.redirect_stdout(sys.stderr):
        env = build_env(config.env, load_source(config.env))
        if (rows := args.episodes * env.spec.horizon * env.spec.slate_size) > MAX_ROWS:
            raise InputError(
                f"the log could have {rows:,} rows, and the limit is {MAX_ROWS:,}; lower --episodes"
            )
        actor = _actor(env, args.policy, args.explore, args.run_seed, args.advised)
        with progress("collecting", args.episodes) as report:
            table = collect(env, actor, args.episodes, args.seed, report)
    write_table(table, args.out, args.force)
    if untried := env.spec.num_actions - table.action.nunique():
        say(f"warning: the log never tried {counted(untried, 'action')}, so a fit cannot know what that does")
    returns = table.reward.astype(float).groupby(table.user).sum()
    mean, interval = float(returns.mean()), return_interval(env, returns)
    if args.json:
        print_json({"rows": len(table), "episodes": args.episodes, "return": mean, "interval": interval})
    else:
        print(
            f"Wrote {counted(len(table), 'row')} to {args.out}. The mean return is {spelled(mean, interval)}."
        )


def _actor(env: "Environment", policy: str, explore: float, run_seed: int | None, advised: bool) -> "Actor":
    from dczero.logs.collection import logging_agent, logging_reference

    references = env.references()
    if name := next((name for name in (policy, policy.lower()) if name in references), None):
        if run_seed is not None:
            raise InputError(
                f"--run-seed is for a run, and {name} is a reference; --seed chooses the episodes"
            )
        if advised:
            raise InputError(f"--advised is for a run, and {name} is a reference")
        return logging_reference(env, name, explore)
    if not (folder := arguments.path(policy)).is_dir():
        raise InputError(f"--policy: {policy[:80]!r} is no run's folder, and none of {', '.join(references)}")
    if explore:
        raise InputError("--explore is for a reference, since an agent expects its own choices to be taken")

    import jax.numpy as jnp

    from dczero.core.rollout import agent_actor
    from dczero.logs.advice import following
    from dczero.logs.simulator import FitEnv
    from dczero.logs.trial import actor_from_fit
    from dczero.runs.trained import Run

    trained = Run(folder)
    if (horizon := trained.env.spec.horizon) != env.spec.horizon:
        raise InputError(
            f"{folder} was trained with a horizon of {horizon:,}, not {env.spec.horizon:,}; set env.horizon"
        )
    player = trained.player(run_seed)
    if advised or isinstance(player.env, FitEnv):
        fitted = trained._in_fit(run_seed)
        plan = fitted.plan(None if advised else "agent")
        if advised:
            say(plan.in_words())
        return actor_from_fit(env, fitted.env, following(plan, fitted.env, fitted.agent))
    try:
        trained.env = env
    except InputError as error:
        raise InputError(f"--policy: {str(error).replace('run.env', 'the environment')}") from None
    return logging_agent(agent_actor(trained.player().env, player.agent, player.weights, jnp.bool_(False)))
