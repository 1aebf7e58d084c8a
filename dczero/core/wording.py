"""Numbers and counts as people read them, with enough digits whatever their size."""

import math
from collections.abc import Sequence


def decimals(width: float) -> int:
    """Enough for two digits of `width`, and at least two."""
    return min(max(2, 1 - math.floor(math.log10(width))), 12) if 0 < width < math.inf else 2


def spelled(mean: float, interval: Sequence[float] | None = None, sign: str = "") -> str:
    low, high = interval or (mean, mean)
    places = decimals(max(high - low, abs(mean) / 1000) if high > low else abs(mean) / 10)
    text = f"{mean:{sign}.{places}f}"
    if not interval:
        return text
    if abs(low + high - 2 * mean) > 10**-places:
        return f"{text} ({low:.{places}f} to {high:.{places}f})"
    return f"{text} ± {(high - low) / 2:.{places}f}"


def counted(count: int, noun: str) -> str:
    """Such as "1 cell" or "1,000 cells"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
