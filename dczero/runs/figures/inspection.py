"""The figure of `dczero inspect`."""

from typing import Any, NamedTuple

import numpy as np
import scipy.special
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from dczero.runs.figures.style import PALETTE, plain

MOST_POINTS = 4000


class Inspection(NamedTuple):
    """Every array starts with [episodes, H], and all is in the units of the logits."""

    action: Any
    reward: Any
    valid: Any
    true_logits: Any  # [M]
    true_features: Any  # [M], ηf; the last step's is NaN, since no context follows it
    logits: Any = None  # [M]; this and the rest are the agent's, if it gives them
    spread: Any = None  # [M]
    features: Any = None  # [M]


def draw_inspection(inspection: Inspection, optimism: float, title: str) -> Figure:
    """The first episode on the left; on the right, the ensemble over all of them."""
    layout: list = [["probs", "features"], ["probs", "features"], ["actions", "band"], ["rewards", "band"]]
    if inspection.logits is None:
        layout = [row[:1] for row in layout]
    elif inspection.spread is None:
        layout = [[row[0], "features"] for row in layout]
    figure = Figure(figsize=(6.5 if inspection.logits is None else 10, 6.5), layout="constrained")
    panels = figure.subplot_mosaic(layout, width_ratios=[1.8, 1][: len(layout[0])])
    length = int(inspection.valid[0].sum())
    _draw_probabilities(panels["probs"], inspection, length, optimism)
    _draw_moves(panels["actions"], panels["rewards"], inspection, length)
    for name in "actions", "rewards":
        panels[name].sharex(panels["probs"])
    if inspection.logits is not None:
        _draw_features(panels["features"], inspection)
    if inspection.spread is not None:
        _draw_calibration(panels["band"], inspection, optimism)
    for panel in panels.values():
        panel.spines[["top", "right"]].set_visible(False)
    figure.suptitle(plain(title))
    return figure


def _draw_probabilities(panel: Axes, inspection: Inspection, length: int, optimism: float) -> None:
    true = inspection.true_logits[0, :length]
    probs = _probabilities(true)
    steps = np.arange(length)
    # More contexts than colours could not be told apart.
    shown = dict(zip(sorted(np.argsort(-probs.mean(0))[: len(PALETTE)]), PALETTE, strict=False))
    marker = "." if length < 20 else ""
    for context, colour in shown.items():
        panel.plot(
            steps, probs[:, context], color=colour, linewidth=1, marker=marker, label=f"context {context}"
        )
    legend: list = [*panel.get_lines(), Line2D([], [], color="0.4", linewidth=1, label="true")]
    if inspection.logits is not None:
        mean = np.asarray(inspection.logits)[0, :length]
        for context, colour in shown.items():
            panel.plot(steps, _probabilities(mean)[:, context], color=colour, linestyle="--", linewidth=1)
        legend.append(Line2D([], [], color="0.4", linestyle="--", label="estimated"))
    if inspection.spread is not None:
        radius = optimism * np.asarray(inspection.spread)[0, :length]
        lower, upper = probability_band(mean - radius, mean + radius)
        for context, colour in shown.items():
            panel.fill_between(steps, lower[:, context], upper[:, context], color=colour, alpha=0.2, lw=0)
        legend.append(Patch(color="0.8", label="band"))
    panel.legend(
        handles=legend, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, frameon=False, fontsize=8
    )
    panel.set(ylabel="probability of the context", ylim=(0, None))


def _draw_moves(actions: Axes, rewards: Axes, inspection: Inspection, length: int) -> None:
    paid = np.asarray(inspection.reward)[0, :length]
    actions.plot(inspection.action[0, :length], ".", color="0.2", markersize=3)
    actions.yaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    actions.set_ylabel("action")
    rewards.plot(paid, ".", color="0.2", markersize=3)
    rewards.xaxis.set_major_locator(MaxNLocator(integer=True))
    rewards.set(xlabel="step", ylabel=f"reward (sum {paid.sum():.3g})")


def _draw_features(panel: Axes, inspection: Inspection) -> None:
    assert inspection.features is not None
    known = np.isfinite(inspection.true_features)
    true = inspection.true_features[known]
    learnt = np.asarray(inspection.features)[known]
    some = np.random.default_rng(0).permutation(len(true))[:MOST_POINTS]
    panel.plot(true[some], learnt[some], ".", color=PALETTE[0], markersize=3, alpha=0.4, rasterized=True)
    panel.axline((0, 0), slope=1, color="0.4", linewidth=0.9)
    panel.set(xlabel="true ηf", ylabel="learnt ηf")
    panel.set_title(f"Features, in {len(inspection.action)} episodes", fontsize="medium")


def _draw_calibration(panel: Axes, inspection: Inspection, optimism: float) -> None:
    widths = np.linspace(0, max(4, 2 * optimism), 41)
    panel.plot(widths, coverage(inspection, widths), color=PALETTE[0], label="the ensemble")
    panel.plot(widths, scipy.special.erf(widths / 2**0.5), "--", color="0.4", label="a calibrated Gaussian")
    panel.axvline(optimism, color="0.4", linestyle=":", linewidth=0.9, label="agent.optimism")
    panel.set(xlabel="half-width of the band, in spreads", ylabel="share of true σ inside", ylim=(0, 1.02))
    panel.set_title("Calibration", fontsize="medium")
    panel.legend(frameon=False, fontsize=8)


def probability_band(lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that each context's probability can be in a box of logits: [..., M] to [..., X].

    A context is likeliest when its own logit is highest and all others are lowest.
    """
    padding = [(0, 0)] * (lower.ndim - 1) + [(0, 1)]
    lower = np.pad(lower, padding)
    upper = np.pad(upper, padding)
    own = np.eye(lower.shape[-1], dtype=bool)

    def extreme(for_own: np.ndarray, for_others: np.ndarray) -> np.ndarray:
        corners = np.where(own, for_own[..., None, :], for_others[..., None, :])
        return np.diagonal(scipy.special.softmax(corners, axis=-1), axis1=-2, axis2=-1)

    return extreme(lower, upper), extreme(upper, lower)


def coverage(inspection: Inspection, widths: np.ndarray) -> np.ndarray:
    """For each width k, the share of true logits within the mean ± k · spread."""
    mean, spread = (np.asarray(part)[inspection.valid] for part in (inspection.logits, inspection.spread))
    error = np.abs(inspection.true_logits[inspection.valid] - mean)
    return np.array([np.mean(error <= width * spread) for width in widths])


def _probabilities(logits: np.ndarray) -> np.ndarray:
    return scipy.special.softmax(np.pad(logits, [(0, 0), (0, 1)]), axis=-1)
