"""The look that every figure shares: column width, and colours safe for colour-blind readers."""

import itertools
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from numpy.typing import ArrayLike

from dczero.runs.config.train import AGENTS, MUZEROS, AgentConfig

# Okabe and Ito's palette, without its yellow.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# PPO takes black, since the light blue that is next in line looks like DCZero's.
AGENT_COLOURS = dict(zip(AGENTS, itertools.cycle(PALETTE))) | {"ppo": PALETTE[-1], "slateq": PALETTE[-2]}
AGENT_MARKERS = dict(zip(AGENTS, itertools.cycle("os^vDPh")))
# For users' own agents and learners: from Tol's muted palette, and markers that ours do not have.
OWN_COLOURS = ("#332288", "#882255", "#999933", "#44AA99", "#AA4499", "#117733", "#CC6677")
OWN_MARKERS = "X*p<>"
PANEL_INCHES = (4.2, 3.1)
_ADDRESS_LENGTH = 40


def new_figure(
    rows: int = 1, columns: int = 1, inches: tuple[float, float] = PANEL_INCHES, **grid: Any
) -> tuple[Figure, list[Axes]]:
    """A figure and its panels, row by row. `inches` is for one panel. Needs no display."""
    figure = Figure(figsize=(inches[0] * columns, inches[1] * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, **grid).flat)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def agent_look(agent: AgentConfig) -> dict[str, Any]:
    """The same in every figure. The marker tells agents apart in black and white."""
    look = {"color": agent_colour(agent.name), "marker": agent_marker(agent.name), "markersize": 3.5}
    variant = agent.name in MUZEROS and (agent.history_network == "mlp" or agent.is_oracle)
    return look | {"linewidth": 1.2} | ({"linestyle": "--", "markerfacecolor": "white"} if variant else {})


def agent_colour(name: str) -> str:
    """A user's agent gets its colour and marker from its name, so that it keeps them between figures."""
    return AGENT_COLOURS.get(name) or OWN_COLOURS[zlib.crc32(ascii(name).encode()) % len(OWN_COLOURS)]


def agent_marker(name: str) -> str:
    return AGENT_MARKERS.get(name) or OWN_MARKERS[zlib.crc32(ascii(name).encode()) % len(OWN_MARKERS)]


def short_address(name: str) -> str:
    """Of a long `path.py:Class`, the end says most."""
    return name if len(name) <= _ADDRESS_LENGTH else f"…{name[1 - _ADDRESS_LENGTH :]}"


def setting_title(setting: str) -> str:
    """From a study's name for an environment, such as novelty-0.99."""
    name, _, alpha = setting.partition("-")
    title = name.capitalize() if name in ("attraction", "novelty") else name
    return f"{title}, α = {alpha}" if alpha else title


def draw_band(panel: Axes, x: ArrayLike, mean: ArrayLike, half_width: ArrayLike, **line: Any) -> Line2D:
    """A curve inside its interval."""
    (curve,) = panel.plot(x, mean, **line)
    lower = np.subtract(mean, half_width)
    upper = np.add(mean, half_width)
    panel.fill_between(x, lower, upper, color=curve.get_color(), alpha=0.2, linewidth=0)
    return curve


def label_log_axis(panel: Axes, label: str) -> None:
    """A logarithmic x axis with plain numbers: 10, 20, 50 and so on."""
    if not np.isfinite(panel.dataLim.minposx):
        panel.set_xlim(1, 10)  # matplotlib refuses to scale an empty axis
    panel.set(xscale="log", xlabel=label)
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    panel.xaxis.set_minor_formatter(NullFormatter())


def add_legend(owner: Figure | Axes, lines: Sequence[Line2D], **options: Any) -> None:
    """With each line's label. Given one that starts with an underscore, matplotlib would leave it out."""
    legend = owner.legend(lines, [" "] * len(lines), frameon=False, **options)
    for text, line in zip(legend.get_texts(), lines, strict=True):
        text.set_text(str(line.get_label()))


def plain(text: str) -> str:
    """Users' text as a label: matplotlib would read a pair of dollar signs as mathematics."""
    return text.replace("$", r"\$")


def save_figure(figure: Figure, stem: Path, formats: Sequence[str] = ("png", "pdf")) -> None:
    for extension in formats:
        # TrueType, since publishers refuse Type 3 fonts. No date, so that a redraw changes no byte.
        with matplotlib.rc_context({"pdf.fonttype": 42}):
            metadata = {"CreationDate": None} if extension == "pdf" else None
            figure.savefig(f"{stem}.{extension}", dpi=150, metadata=metadata)
