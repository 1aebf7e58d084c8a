"""Redraws the README's figure from the tables in docs/results/dczero."""

import json
from pathlib import Path

import pandas as pd

from dczero.figures.learning_curve import draw_references, draw_returns
from dczero.figures.style import new_figure, save_figure

RESULTS = Path(__file__).parents[1] / "docs" / "results" / "dczero"


def main() -> None:
    figure, panels = new_figure(columns=2)
    for panel, name in zip(panels, ("attraction", "novelty"), strict=True):
        references = json.loads((RESULTS / name / "results.json").read_text())["returns"]
        del references["agent"]
        draw_returns(
            panel, pd.read_csv(RESULTS / name / "metrics.csv").to_dict("records"), "dczero", label="DCZero"
        )
        draw_references(panel, references)
        panel.set_title(name.capitalize())
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    save_figure(figure, RESULTS / "learning_curves", formats=["png"])


if __name__ == "__main__":
    main()
