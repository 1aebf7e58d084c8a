"""What ties a `dczero regret` folder to one experiment. Needs no JAX."""

import json
from pathlib import Path

from dczero.config.loading import changed_keys, dump_config, load_config
from dczero.config.regret import RegretConfig
from dczero.runs.folder import write_whole
from envs.errors import InputError
from envs.tabular_model import TabularModel

KIND = "regret"
CONFIG, MODEL, TABLE = "config.yaml", "model.json", "regret.csv"


def record_experiment(folder: Path, config: RegretConfig, model: TabularModel) -> None:
    """Writes the config and the model, unless the folder has results of others. Agents may be added."""
    document = json.dumps(model.to_document()) + "\n"
    if (folder / TABLE).exists():
        saved = load_config(RegretConfig, folder / CONFIG)
        changed = [key for key in changed_keys(saved, config) if key != "agents"]
        if not changed and (folder / MODEL).read_text() != document:
            changed = ["the model file"]
        if changed:
            raise InputError(
                f"{folder} holds results that differ in {', '.join(changed)}; choose another --out"
            )
        config = config.model_copy(update={"agents": tuple(dict.fromkeys(saved.agents + config.agents))})
    write_whole(folder / MODEL, document)
    write_whole(folder / CONFIG, dump_config(config))
