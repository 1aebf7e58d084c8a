"""The time of the commands that a new user waits for."""

import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .rows import Row, row, run_command

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorials" / "your-simulator.md"
# Overrides of `default`.
TRAININGS = {
    "PPO on Attraction, 96,000 steps": "agent.name=ppo steps=96000",
    "Novelty, 20 new items a step": "env.dynamics=novelty env.fresh_slate=true env.actions=20 steps=1e5",
}


def first_command() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield _cold(
            "the README's first command", ["train", "default", "steps=2400", "--out", f"{folder}/run"]
        )


def usual_waits() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for place, (name, overrides) in enumerate(TRAININGS.items()):
            yield _cold(name, ["train", "default", *overrides.split(), "--out", f"{folder}/{place}"])

        examples = re.findall(r"```python\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)
        Path(folder, "shop.py").write_text(examples[1])
        shop = [f"env.factory={folder}/shop.py:make", "steps=20000", "--out", f"{folder}/shop"]
        yield _cold("training in the tutorial's shop", ["train", "default", *shop])
        yield _cold("evaluating there on 1,000 episodes", ["evaluate", f"{folder}/shop"])


def _cold(name: str, command: list[str]) -> Row:
    with tempfile.TemporaryDirectory() as cache:
        usage = run_command([*command, "--json"], Path(cache))
    mean_return = json.loads(usage.output)["returns"]["agent"]
    return row(name, usage.seconds, "s", None, note=f"return {mean_return:.1f}")
