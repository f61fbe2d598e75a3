"""Chooses the passages of a long source that bear on some rules."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain

from cabida.contracts.terms import Rule

PASSAGE_CHARS = 400
GAP = "\n[...]\n"
_PASSAGE = re.compile(rf"\S.{{0,{PASSAGE_CHARS - 2}}}(?=\s|$)|\S{{1,{PASSAGE_CHARS}}}")
# Splits camelCase and snake_case too, since specifications are written in them.
_TERM = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\x00-\x7f]+")
_FIELD_WEIGHT = 3


def _stem_words(text: str) -> set[str]:
    """Stem a text's words, so that "chars" matches "characters" and "max" matches "maximum"."""
    return {
        term.lower().removesuffix("s")[:4].replace("maxi", "max") for term in _TERM.findall(text)
    }


class Excerpts:
    """A source's passages by relevance. The rules take turns, so none crowds out the others."""

    def __init__(self, text: str, rules: Sequence[Rule]) -> None:
        self.full_text = " ".join(text.split())
        self._passages: list[str] = _PASSAGE.findall(self.full_text)
        self._terms = [_stem_words(passage) for passage in self._passages]
        self._frequency = Counter(chain.from_iterable(self._terms))
        in_turn = chain.from_iterable(zip(*map(self._rank_passages, rules), strict=True))
        # A sentence can run over either end of its passage.
        with_neighbours = (at + step for at in in_turn for step in (0, 1, -1))
        self._order = [at for at in dict.fromkeys(with_neighbours) if 0 <= at < len(self._terms)]

    def _rank_passages(self, rule: Rule) -> list[int]:
        wanted = dict.fromkeys(_stem_words(f"{rule.name} {rule.limit} limit length"), 1)
        wanted |= dict.fromkeys(_stem_words(rule.path), _FIELD_WEIGHT)
        weights = {
            term: weight * math.log(1 + len(self._terms) / self._frequency[term])
            for term, weight in wanted.items()
            if self._frequency[term]
        }
        scores = [sum(w for term, w in weights.items() if term in terms) for terms in self._terms]
        return sorted(range(len(scores)), key=lambda at: -scores[at])

    def within(self, chars: int) -> str:
        if len(self.full_text) <= chars:
            return self.full_text
        chosen = set(self._order[: max(1, chars // PASSAGE_CHARS)])
        joined = ((" " if at - 1 in chosen else GAP) + self._passages[at] for at in sorted(chosen))
        return "".join(joined).strip()
