"""mujax's Gumbel MuZero on a model file. Runs in the peer's own Python and prints one JSON line."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import gymnasium
import jax
import mujax
import numpy as np

SETTINGS = json.loads(sys.argv[1])
MODEL = json.loads(Path(SETTINGS["model"]).read_text())
STEP_TIMES: list[float] = []


class Chain(gymnasium.Env):
    """The model's first context, which is all there is to the chain. Its moves are deterministic."""

    def __init__(self) -> None:
        self.following = np.argmax(MODEL["transition"], axis=-1)[..., 0]
        self.shown = np.eye(len(self.following), dtype=np.float32)
        self.observation_space = gymnasium.spaces.Box(0, 1, self.shown.shape[1:])
        self.action_space = gymnasium.spaces.Discrete(self.following.shape[1])

    def reset(self, **options: Any) -> tuple[np.ndarray, dict[str, Any]]:
        self.state = self.steps = 0
        return self.shown[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        STEP_TIMES.append(time.perf_counter())
        reward = MODEL["reward"][self.state][action][0]
        self.state, self.steps = self.following[self.state, action], self.steps + 1
        return self.shown[self.state], reward, self.steps == MODEL["horizon"], False, {}


def main() -> None:
    layers = (SETTINGS["width"],)
    config = mujax.GMZConfig(
        num_simulations=SETTINGS["simulations"],
        max_depth=SETTINGS["max_depth"],
        num_unroll_steps=SETTINGS["unroll"],
        batch_size=SETTINGS["batch_size"],
        replay_ratio=SETTINGS["replay_ratio"],
        representation_layer_sizes=layers,
        prediction_layer_sizes=layers,
        dynamics_layer_sizes=layers,
        embedding_dim=SETTINGS["width"],
        # Our agents have scalar heads and do not search old positions again, so the peer is spared both.
        num_bins=11,
        reanalyze_ratio=0.0,
        min_replay_size=2048,
        max_replay_size=SETTINGS["replay_steps"],
    )
    same_step = gymnasium.vector.AutoresetMode.SAME_STEP
    started = time.perf_counter()
    learner = mujax.run_experiment(
        mujax.ExperimentConfig(
            config=config,
            environment_factory=lambda seed: gymnasium.vector.SyncVectorEnv(
                [Chain] * SETTINGS["episodes"], autoreset_mode=same_step
            ),
            max_num_learner_steps=config.num_learner_steps(SETTINGS["steps"]),
        )
    )
    # The second half is past all compilation, with actor and learner in step.
    late = STEP_TIMES[len(STEP_TIMES) // 2 :]
    rate = (len(late) - 1) / (late[-1] - late[0])
    weights = sum(part.size for part in jax.tree.leaves(learner.get_params()[0]))
    compile_s = late[0] - started - len(late) / rate
    print(json.dumps({"steps_per_second": rate, "compile_s": compile_s, "weights": weights}))


if __name__ == "__main__":
    main()
