"""A callback that logs to Weights & Biases, which is an extra."""

import importlib.util
import uuid
from pathlib import Path
from typing import Any

from dczero.config.train import TrainConfig
from dczero.runs.folder import write_whole
from envs.errors import InputError

_ID = "wandb_id.txt"


class WandbLog:
    """One W&B run for each run folder, with a curve for each metric and seed, as TensorBoard has.

    `options` reach `wandb.init`.
    """

    def __init__(self, project: str = "dczero", **options: Any) -> None:
        if importlib.util.find_spec("wandb") is None:
            raise InputError("wandb is not installed; add the extra, as in pip install -e '.[wandb]'")
        self._options = {"project": project} | options
        self._run: Any = None

    def open(self, folder: Path, config: TrainConfig) -> None:
        import wandb

        # Kept in the folder, so that a run which resumes goes on in the same curves.
        if not (path := folder / _ID).is_file():
            write_whole(path, uuid.uuid4().hex + "\n")
        options: dict[str, Any] = {"id": path.read_text().strip(), "resume": "allow", "reinit": "create_new"}
        options.update({"name": folder.resolve().name, "dir": str(folder)}, **self._options)
        self._run = wandb.init(**options)
        # `steps` and `seeds` may have grown.
        self._run.config.update(config.model_dump(mode="json"), allow_val_change=True)
        # W&B's own step cannot go back, as it must for a seed that is added later.
        self._run.define_metric("*", step_metric="step")

    def __call__(self, row: dict[str, Any]) -> None:
        names = row.keys() - {"seed", "step"}
        self._run.log({"step": row["step"]} | {f"{name}/seed_{row['seed']}": row[name] for name in names})

    def close(self) -> None:
        run, self._run = self._run, None
        if run is not None:
            run.finish()
