"""Fit the tokens per feature of a text, for `counting/hosted/weights.json`."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from cabida.counting.hosted.features import FEATURES, features
from cabida.counting.hosted.weights import Weights
from tools.fitting.least_squares import solve
from tools.fitting.texts import Sample

TokenCount = Callable[[Sample], int | None]
"""A vocabulary's count of a sample, or None where it is unknown."""

# Only these mark text as cheaper, and only so far, lest a text be made of them alone.
_LOWEST = {"english": -2.2, "json_separator": -1.2}
_HIGHEST = 4.0  # No character has more bytes.
_SHORTEST = 100  # Tokens. The estimator has its own allowance for shorter texts.


class Rows(NamedTuple):
    shares: np.ndarray
    """Features over true tokens, so that right weights give 1 and errors are relative."""
    importance: np.ndarray


def rows(samples: Sequence[Sample], vocabularies: Iterable[TokenCount]) -> Rows:
    shares, kinds = [], []
    for count in vocabularies:
        for sample in samples:
            if (tokens := count(sample) or 0) >= _SHORTEST:
                found = features(sample.text, sample.text.encode())
                shares.append(np.pad(found, (0, len(FEATURES) - len(found))) / tokens)
                kinds.append(sample.kind)
    sizes = Counter(kinds)
    return Rows(np.array(shares), np.array([1 / sizes[kind] for kind in kinds]))


def fit(near: Rows, covered: Rows) -> Weights:
    """Likely weights that come near the first rows, and the least that cover the second."""
    lowest = np.array([_LOWEST.get(name, 0) for name in FEATURES])
    likely = solve(
        near.shares, np.ones(len(near.shares)), near.importance, 0 * lowest, lowest, _HIGHEST
    )
    # No feature is cheaper in the bound than it is likely to be, or features that go together in
    # the samples would cover for each other. One that no sample shows is taken at its costliest.
    floors = np.where(covered.shares.any(axis=0), np.where(lowest, lowest, likely), _HIGHEST)
    upper = linprog(
        # Mostly by the row, so that it is tight on documents first, and then on the other kinds.
        covered.shares.mean(axis=0) + 0.05 * covered.importance @ covered.shares,
        A_ub=-covered.shares,
        b_ub=-np.ones(len(covered.shares)),
        bounds=[(floor, _HIGHEST) for floor in floors],
    ).x
    return Weights(tuple(likely.round(2).tolist()), tuple((np.ceil(upper * 100) / 100).tolist()))


def as_json(table: Mapping[str, Weights]) -> str:
    """A feature to a line, so that a refit reads well as a diff."""
    blocks = []
    for kind, weights in table.items():
        lines = (
            f"    {json.dumps(name)}: [{likely:.2f}, {upper:.2f}]"
            for name, likely, upper in zip(FEATURES, *weights, strict=True)
        )
        blocks.append(f"  {json.dumps(kind)}: {{\n" + ",\n".join(lines) + "\n  }")
    return "{\n" + ",\n".join(blocks) + "\n}\n"
