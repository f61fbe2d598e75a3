"""A model's tokenizer, which tokenizes only text that it has not seen before.

A long message is remembered by its core, from its first word end to its last. What the core costs
does not depend on what a template puts around it, so a prompt costs its cores plus the short gaps
between them. The caches hold hashes and numbers, never text.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import msgspec
import tokenizers

from cabida.cache import Cache, fingerprint
from cabida.core.conversation import Json
from cabida.core.errors import ConfigError
from cabida.counting.templated import cuts

CACHE_ENTRIES = 100_000
_CACHED_VARIANTS = 8
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
_MIN_CORE_TEXT = 96
"""Shorter text is not worth caching by its core."""
_MAX_UNSPLIT_GAP = 1024
"""A gap longer than this may hold several messages, so it is split at added tokens."""
_REACH = 256
"""How far from each end of a message its core's edge is sought."""
_CONTEXT = "a"
"""Stands for the word before a cut, so that what follows is not taken for the start of a text."""
_PROBE = "One of the best, in the end\n\nit's  12 apples of a kind\n 你好，世界。 That is all"
_FORCED_CUT = 16
"""What a cut inside a word may save, with a hundredth of the piece's tokens."""

CountTokens: TypeAlias = Callable[[str], int]
Margin: TypeAlias = Callable[[str], int]
"""The most tokens by which an engine's count of a text may pass ours. Zero if they are equal."""


class PromptTokens(NamedTuple):
    tokens: int
    margin: int
    sizes: list[int]


class _Model(msgspec.Struct):
    type: str | None = None
    vocab: msgspec.Raw = msgspec.Raw(b"{}")
    ignore_merges: bool = False
    byte_fallback: bool = False


class TokenizerOutline(msgspec.Struct):
    """The small parts of tokenizer.json, read without building its vocabulary in Python."""

    model: _Model
    added_tokens: list[cuts.AddedToken] = []
    normalizer: Json | None = None
    pre_tokenizer: Json | None = None
    post_processor: Json | None = None


class Tokenizer:
    """Counts tokens, adding none. Safe to call from several threads."""

    def __init__(
        self,
        read: Callable[[], bytes],
        *,
        cache_entries: int = CACHE_ENTRIES,
        count: CountTokens | None = None,
    ) -> None:
        """`read` gives tokenizer.json, and is asked again only to build a variant.

        `count` takes the place of the tokenizers library, for an engine that it cannot imitate.
        """
        self._read = read
        self._variants: Cache[bytes, Tokenizer] = Cache(_CACHED_VARIANTS)
        self._cache_entries = cache_entries
        self._margin: Margin = lambda text: 0
        self._reset_caches()
        definition = read()
        try:
            outline = msgspec.json.decode(definition, type=TokenizerOutline)
            self.count_uncached = count or compile_counter(definition.decode())
            """In one call, so for text of a bounded length."""
        except Exception as error:  # tokenizers 0.23 raises Exception itself.
            raise ConfigError(f"This is not a usable tokenizer.json: {error}.") from None
        normalizers = [step.get("type") for step in cuts.steps(outline.normalizer)]
        self.normalizers = [kind for kind in normalizers if kind != "Sequence"]
        self.pre_tokenizers = [step.get("type") for step in cuts.steps(outline.pre_tokenizer)]
        self.byte_level = "ByteLevel" in self.pre_tokenizers
        layouts = (step.get("single") for step in cuts.steps(outline.post_processor))
        layout: list[Json] = next(filter(None, layouts), [{}])
        self.opens_with_token = "SpecialToken" in layout[0]
        self.closes_with_token = "SpecialToken" in layout[-1]
        self._anchors = cuts.anchors(outline.added_tokens)
        self._word_end = cuts.word_ends(
            [*cuts.steps(outline.normalizer), *cuts.steps(outline.pre_tokenizer)],
            outline.added_tokens,
            None if self.byte_level else _join_vocabulary(outline.model),
        )
        self.skipped = [chr(code) for code in range(32) if not self.count_uncached(chr(code))]
        """Control characters that are not in the vocabulary, and so vanish."""
        self._context_tokens = self.count_uncached(_CONTEXT)
        if self._word_end and not all(
            self._adds_up(_PROBE[: cut.end()], _PROBE[cut.end() :])
            for cut in self._word_end.finditer(_PROBE)
        ):
            self._word_end = None

    def outline(self) -> TokenizerOutline:
        return msgspec.json.decode(self._read(), type=TokenizerOutline)

    def variant(self, model: Json | None = None, **replaced: Any) -> Tokenizer:
        """This tokenizer with parts of its definition replaced; built once, when first wanted."""
        if not (model or replaced):
            return self
        key = msgspec.json.encode([model, replaced])
        parts = dict[str, msgspec.Raw]

        def read() -> bytes:
            definition = msgspec.json.decode(self._read(), type=parts)
            options = {**msgspec.json.decode(definition["model"], type=parts), **(model or {})}
            return msgspec.json.encode({**definition, **replaced, "model": options})

        return self._variants.get(key) or self._variants.put(key, Tokenizer(read))

    def with_margin(self, margin: Margin) -> Tokenizer:
        """Copy this tokenizer, adding a margin for text that the engine may split differently."""
        other = copy.copy(self)
        other._margin = margin
        other._reset_caches()
        return other

    def count(self, text: str) -> int:
        return self._measure_cached(text)[0]

    def count_with_margin(self, text: str) -> tuple[int, int]:
        return self._measure_cached(text)[:2]

    def at_least(self, text: str, ceiling: int) -> int | None:
        """Count only until the tokens pass the ceiling, and return that lower bound.

        None if they never do, and then all of the text has been tokenized.
        """
        floor = 0
        for tokens, margin in self._measure_pieces(text):
            floor += max(0, tokens - margin)
            if floor > ceiling:
                return floor
        return None

    def count_around(self, prompt: str, texts: Sequence[tuple[int, str]]) -> PromptTokens:
        """Count a prompt, and each of some texts alone.

        A text comes with its offset in the prompt, or -1. Offsets rise, and texts do not overlap.
        """

        known_text = self._texts.young.get
        known_gap = self._gaps.young.get
        sizes = []
        total = margin = position = 0
        context = ""
        for offset, text in texts:
            size, text_margin, start, end, core = known_text(
                fingerprint(text)
            ) or self._measure_cached(text)
            sizes.append(size)
            if end and offset >= 0:
                gap = context + prompt[position : offset + start]
                between, more = known_gap(fingerprint(gap)) or self._count_gap(gap)
                total += core + between
                margin += text_margin + more
                position = offset + end
                context = _CONTEXT
        last, more = self._count_gap(context + prompt[position:])
        return PromptTokens(total + last, margin + more, sizes)

    def _reset_caches(self) -> None:
        self._texts: Cache[int, tuple[int, int, int, int, int]] = Cache(self._cache_entries // 2)
        self._gaps: Cache[int, tuple[int, int]] = Cache(self._cache_entries // 2)

    def _measure_cached(self, text: str) -> tuple[int, int, int, int, int]:
        key = fingerprint(text)
        return self._texts.get(key) or self._texts.put(key, self._find_core(text))

    def _find_core(self, text: str) -> tuple[int, int, int, int, int]:
        """Return a text's tokens and margin, and its core's start, end and tokens."""
        size, margin = self._measure(text)
        if self._word_end is None or len(text) < _MIN_CORE_TEXT:
            return size, margin, 0, 0, 0
        search = self._word_end.search
        first = search(text, 0, _REACH)
        last = search(text, len(text) - 16) or search(text, max(0, len(text) - _REACH))
        if first is None or last is None or last.end() <= first.end():
            return size, margin, 0, 0, 0
        start = first.end()
        end = last.end()
        edges = self.count_uncached(text[:start] + text[end:])
        return size, margin, start, end, size - edges - self._context_tokens

    def _count_gap(self, gap: str, *, split: bool = True) -> tuple[int, int]:
        key = fingerprint(gap)
        if (known := self._gaps.get(key)) is not None:
            return known
        if not split or len(gap) < _MAX_UNSPLIT_GAP or (anchors := self._anchors) is None:
            return self._gaps.put(key, self._measure(gap))
        # A stretch at a time, because a search holds the GIL.
        stretches = range(1, len(gap), cuts.PIECE)
        found = (match for at in stretches for match in anchors.finditer(gap, at, at + cuts.PIECE))
        edges = [0, *(match.start() for match in found), len(gap)]
        counts = [self._count_gap(gap[start:end], split=False) for start, end in pairwise(edges)]
        return self._gaps.put(key, _sum_counts(counts))

    def _measure(self, text: str) -> tuple[int, int]:
        if len(text) <= cuts.PIECE + len(_CONTEXT):
            return self.count_uncached(text), self._margin(text)
        return _sum_counts(list(self._measure_pieces(text)))

    def _measure_pieces(self, text: str) -> Iterator[tuple[int, int]]:
        context = ""
        spare = 0
        for piece, forced in cuts.pieces(text, self._adds_up):
            tokens, margin = self._count_gap(context + piece, split=False)
            yield tokens - spare, margin + forced * (_FORCED_CUT + tokens // 100)
            context, spare = ("", 0) if forced else (_CONTEXT, self._context_tokens)

    def _adds_up(self, before: str, after: str) -> bool:
        """Say whether the two sides of a cut count the same apart as together."""
        count = self.count_uncached
        apart = count(before) + count(_CONTEXT + after) - self._context_tokens
        return apart == count(before + after)


def _sum_counts(counts: Sequence[tuple[int, int]]) -> tuple[int, int]:
    return sum(tokens for tokens, _ in counts), sum(margin for _, margin in counts)


def compile_counter(definition: str) -> CountTokens:
    tokenizer: Any = tokenizers.Tokenizer.from_str(definition)
    if hasattr(tokenizer, "compile"):
        tokenizer.truncation = tokenizer.padding = None
        encode = tokenizer.compile().encode
        return lambda text: len(encode(text, add_special_tokens=False))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    # Before version 1, only a batch lets go of the GIL.
    return lambda text: len(tokenizer.encode_batch_fast([text], add_special_tokens=False)[0])


def _join_vocabulary(model: _Model) -> str:
    vocabulary = msgspec.json.decode(model.vocab)
    return "\0".join(entry if isinstance(entry, str) else entry[0] for entry in vocabulary)
