"""What a policy does on a log: how often it takes each action, and which features it goes by."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats

from dczero.logs.chances import feature_inputs
from dczero.logs.features import original_values
from dczero.logs.log import Log

_MOST_ACTIONS, _MOST_FEATURES, _BINS = 20, 5, 10
_LEAST_EXPLAINED = 0.02  # of the entropy of the policy's actions
_CLEAR = 1e-3  # a p-value


def describe_policy(log: Log, chosen: np.ndarray) -> dict[str, Any]:
    """`log` is by slate, and `chosen`, [N, k], has the policy's actions. Features explain the top one."""
    names = log.vocabulary.actions
    own, logged = (
        np.bincount(each[each >= 0], minlength=len(names))[: len(names)] / np.count_nonzero(each >= 0)
        for each in (chosen, log.events.action)
    )
    actions = [
        {"action": names[place], "share": float(own[place]), "logged": float(logged[place])}
        for place in np.argsort(-own, kind="stable")[:_MOST_ACTIONS]
    ]
    features: list[dict[str, Any]] = []
    for name, group, labels in _groups(log):
        (groups, taken), counts = scipy.stats.contingency.crosstab(group, chosen[:, 0])
        if min(counts.shape) < 2 or scipy.stats.chi2_contingency(counts).pvalue > _CLEAR:
            continue
        left = np.average(scipy.stats.entropy(counts, axis=1), weights=counts.sum(1))
        explained = float(1 - left / scipy.stats.entropy(counts.sum(0)))
        rules = [
            {
                "value": labels[value],
                "action": names[taken[row.argmax()]],
                "share": float(row.max() / row.sum()),
            }
            for value, row in zip(groups, counts, strict=True)
        ]
        if explained > _LEAST_EXPLAINED:
            features.append({"feature": name, "explained": explained, "groups": rules})
    features.sort(key=lambda each: -each["explained"])
    return {"actions": actions, "features": features[:_MOST_FEATURES]}


def _groups(log: Log) -> Iterator[tuple[str, np.ndarray, list[str]]]:
    """Of the step, the last response and each feature: its name, each row's group, and their labels."""
    vocabulary, events = log.vocabulary, log.events
    yield "the step", *_ranges(log.steps + 1)
    response = events.response.reshape(len(log), -1)[:, 0]
    last = np.where(
        events.first | (np.roll(response, 1) >= len(vocabulary.responses)), -1, np.roll(response, 1)
    )
    yield "the last response", last, [*vocabulary.responses, "none"]
    for feature, inputs in feature_inputs(log):
        if feature.scale:
            yield feature.name, *_ranges(original_values(feature, inputs[:, 0].astype(float)))
        else:
            levels = [level or "blank" for level in feature.levels]
            yield feature.name, np.where(inputs.any(1), inputs.argmax(1), -1), [*levels, "another"]


def _ranges(values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The inputs keep about three digits of a number."""
    edges = np.unique(np.quantile(values, np.arange(1, _BINS) / _BINS, method="lower"))
    group = np.unique(np.digitize(values, edges, right=True), return_inverse=True)[1]
    ends = pd.Series(values).groupby(group).agg(["min", "max"]).to_numpy()
    places = max(2 - int(np.floor(np.log10(np.ptp(values) or 1))), 0)
    texts = [
        [np.format_float_positional(round(float(end), places) + 0, trim="-") for end in each] for each in ends
    ]
    return group, [" to ".join(dict.fromkeys(each)) for each in texts]
