"""Tokens per feature of a text, for four kinds of vocabulary.

`weights.json` gives each feature a likely weight, which is a least-squares fit to real tokenizers,
and an upper one, which covers every sample. They mean something only together: `tools/refit.py`
refits them as a set. It gives Claude's two as they are here, but the samples behind `large` and
`any` were not kept.
"""

import json
from pkgutil import get_data
from typing import NamedTuple

from cabida.counting.hosted.features import FEATURES

_TABLE = json.loads(get_data(__name__, "weights.json") or b"")


class Weights(NamedTuple):
    likely: tuple[float, ...]
    upper: tuple[float, ...]


def _load_weights(kind: str) -> Weights:
    return Weights(*zip(*(_TABLE[kind][name] for name in FEATURES), strict=True))


LARGE = _load_weights("large")
"""Large multilingual vocabularies. Covers o200k_base, with digits grouped or not, and DeepSeek."""
CLAUDE = _load_weights("claude")
"""Claude 3 to 4.6."""
FINER_CLAUDE = _load_weights("finer_claude")
"""Claude from 4.7."""
ANY = _load_weights("any")
"""Covers all of the above and SmolLM2, whose small English vocabulary spells out other scripts."""
