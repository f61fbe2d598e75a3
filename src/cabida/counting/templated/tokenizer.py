"""A model's tokenizer, which tokenizes only text that it has not seen before.

A long message is remembered by its core, from its first word end to its last. What the core costs
does not depend on what a template puts around it, so a prompt costs its cores plus the short gaps
between them. The caches hold hashes and numbers, never text.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import msgspec
import tokenizers

from cabida.core.cache import Cache, fingerprint
from cabida.core.conversation import Json
from cabida.core.errors import ConfigError
from cabida.counting.templated import cuts

CACHE_ENTRIES = 100_000
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
_SHORT = 96
"""Text shorter than this has no core worth cutting out."""
_LONG = 1024
"""A gap longer than this may hold several messages, so it is split at added tokens."""
_REACH = 256
"""How far from each end of a message its core's edge is sought."""
_CONTEXT = "a"
"""Stands for the word before a cut, so that what follows is not taken for the start of a text."""
_PROBE = "One of the best, in the end\n\nit's  12 apples of a kind\n 你好，世界。 That is all"


class _Model(msgspec.Struct):
    type: str | None = None
    vocab: msgspec.Raw = msgspec.Raw(b"{}")


class _Outline(msgspec.Struct):
    """The small parts of tokenizer.json, read without building its vocabulary in Python."""

    model: _Model
    added_tokens: list[cuts.AddedToken] = []
    normalizer: Json | None = None
    pre_tokenizer: Json | None = None
    post_processor: Json | None = None


class Tokenizer:
    """Counts tokens, adding none. Safe to call from several threads."""

    def __init__(self, read: Callable[[], bytes], *, cache_entries: int = CACHE_ENTRIES) -> None:
        """`read` gives tokenizer.json, and is asked again only to build a variant."""
        self._read = read
        self._variants: dict[bytes, Tokenizer] = {}
        self._lock = threading.Lock()
        self._texts: Cache[int, tuple[int, int, int, int]] = Cache(cache_entries // 2)
        self._gaps: Cache[int, int] = Cache(cache_entries // 2)
        definition = read()
        try:
            outline = msgspec.json.decode(definition, type=_Outline)
            self._encode = _compile(definition.decode())
        except Exception as error:  # tokenizers 0.23 raises Exception itself.
            raise ConfigError(f"This is not a usable tokenizer.json: {error}.") from None
        self.normalizers = [step.get("type") for step in cuts.steps(outline.normalizer)]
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
            None if self.byte_level else _vocabulary_text(outline.model),
        )
        self.skipped = [chr(code) for code in range(32) if not self.count_uncached(chr(code))]
        """Control characters that are not in the vocabulary, and so vanish."""
        self._context_tokens = self.count_uncached(_CONTEXT)
        if not self._cuts_add_up():
            self._word_end = None

    def variant(self, **replaced: Json | None) -> Tokenizer:
        """This tokenizer with parts of its definition replaced; built once, when first wanted."""
        key = msgspec.json.encode(replaced)

        def read() -> bytes:
            parts = msgspec.json.decode(self._read(), type=dict[str, msgspec.Raw])
            return msgspec.json.encode({**parts, **replaced})

        with self._lock:
            if key not in self._variants:
                self._variants[key] = Tokenizer(read)
            return self._variants[key]

    def count_uncached(self, text: str) -> int:
        return len(self._encode(text, add_special_tokens=False))

    def count(self, text: str) -> int:
        return self._recall(text)[0]

    def count_around(self, prompt: str, texts: Sequence[tuple[int, str]]) -> tuple[int, list[int]]:
        """Count a prompt, and each of some texts alone.

        A text comes with its offset in the prompt, or -1. Offsets rise, and texts do not overlap.
        """
        known_text, known_gap = self._texts.young.get, self._gaps.young.get
        sizes = []
        total = position = 0
        context = ""
        for offset, text in texts:
            size, start, end, core = known_text(fingerprint(text)) or self._recall(text)
            sizes.append(size)
            if end and offset >= 0:
                gap = context + prompt[position : offset + start]
                total += core + (known_gap(fingerprint(gap)) or self._count_gap(gap))
                position = offset + end
                context = _CONTEXT
        return total + self._count_gap(context + prompt[position:]), sizes

    def _recall(self, text: str) -> tuple[int, int, int, int]:
        key = fingerprint(text)
        return self._texts.get(key) or self._texts.put(key, self._study(text))

    def _study(self, text: str) -> tuple[int, int, int, int]:
        """A text's size, its core's start and end, and what the core adds to the gaps' counts."""
        size = self.count_uncached(text)
        if self._word_end is None or len(text) < _SHORT:
            return size, 0, 0, 0
        search = self._word_end.search
        first = search(text, 0, _REACH)
        last = search(text, len(text) - 16) or search(text, max(0, len(text) - _REACH))
        if first is None or last is None or last.end() <= first.end():
            return size, 0, 0, 0
        start, end = first.end(), last.end()
        edges = self.count_uncached(text[:start] + text[end:])
        return size, start, end, size - edges - self._context_tokens

    def _count_gap(self, gap: str, *, split: bool = True) -> int:
        key = fingerprint(gap)
        if (size := self._gaps.get(key)) is not None:
            return size
        if not split or len(gap) < _LONG or self._anchors is None:
            return self._gaps.put(key, self.count_uncached(gap))
        edges = [0, *(match.start() for match in self._anchors.finditer(gap, 1)), len(gap)]
        segments = (gap[start:end] for start, end in pairwise(edges))
        return self._gaps.put(key, sum(self._count_gap(text, split=False) for text in segments))

    def _cuts_add_up(self) -> bool:
        """Catch a splitting rule that lets tokens span words."""
        whole = self.count_uncached(_PROBE) + self._context_tokens
        return self._word_end is not None and all(
            self.count_uncached(_PROBE[: cut.end()])
            + self.count_uncached(_CONTEXT + _PROBE[cut.end() :])
            == whole
            for cut in self._word_end.finditer(_PROBE)
        )


def _compile(definition: str) -> Callable[..., Sequence[object]]:
    tokenizer: Any = tokenizers.Tokenizer.from_str(definition)
    if hasattr(tokenizer, "compile"):
        tokenizer.truncation = tokenizer.padding = None
        tokenizer = tokenizer.compile()
    else:
        tokenizer.no_truncation()
        tokenizer.no_padding()
    encode: Callable[..., Sequence[object]] = tokenizer.encode
    return encode


def _vocabulary_text(model: _Model) -> str:
    vocabulary = msgspec.json.decode(model.vocab)
    return "\0".join(entry if isinstance(entry, str) else entry[0] for entry in vocabulary)
