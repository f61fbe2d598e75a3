"""A GGUF vocabulary as Ollama 0.24 runs it: by its own code, or by an older llama.cpp.

Its own code chooses a splitting by the model's architecture, takes only ASCII blanks for blanks,
and looks for special tokens in the order of their ids.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import regex

from cabida.cache import Cache, fingerprint
from cabida.core.conversation import Json
from cabida.counting.templated.files import ModelFiles
from cabida.counting.templated.gguf import llama_cpp, margins, pretokenizers
from cabida.counting.templated.gguf import vocabulary as parts
from cabida.counting.templated.gguf.pretokenizers import Splitting
from cabida.counting.templated.gguf.vocabulary import CONTROL, USER_DEFINED, GgufVocabulary

_SPLITTINGS = {
    architecture: rules
    for architectures, rules in (
        ("qwen3 qwen3moe", Splitting((pretokenizers.QWEN2,), adds_bos=True)),
        (
            "qwen25vl qwen3vl qwen3vlmoe qwen3next qwen35 qwen35moe",
            Splitting((pretokenizers.QWEN2,)),
        ),
        ("gptoss gpt-oss", Splitting((pretokenizers.O200K,))),
        ("llama4", Splitting((pretokenizers.O200K,), adds_bos=True)),
        ("mistral3", Splitting((pretokenizers.TEKKEN,), adds_bos=True)),
        ("mllama lfm2 lfm2moe", Splitting((pretokenizers.LLAMA3,), adds_bos=True)),
        ("olmo3 glm4moelite glmocr", Splitting((pretokenizers.LLAMA3,))),
        ("deepseek2 deepseekocr", Splitting(pretokenizers.DEEPSEEK3, adds_bos=True)),
        ("nemotron_h nemotron_h_moe nemotron_h_omni", Splitting((pretokenizers.TEKKEN,))),
        ("laguna", Splitting((pretokenizers.QWEN2,))),
        ("gemma3 gemma3n", Splitting((), adds_bos=True)),
        ("gemma4", Splitting(())),
    )
    for architecture in architectures.split()
}
COMPARED = frozenset({"qwen3", "qwen3moe", "gptoss", "gpt-oss", "mistral3", "gemma3", "gemma4"})
_NEWER_NAMES = (
    *("qwen35", "exaone-moe", "youtu", "jais-2", "solar-open", "kanana2", "joyai-llm"),
    *("modern-bert", "jina-v5-nano", "f2llmv2"),
)
"""Pre-tokenizers that its llama.cpp does not know."""
_UNCOMPARED = "Ollama's tokenizer for the {} architecture has not been compared with ours."
_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_BYTE_LETTERS = {byte: 256 + at for at, byte in enumerate(sorted({*range(256)} - _PRINTABLE))}
_CACHED_WORDS = 100_000
_BLANKS = r" \t\n\f\r"


def as_ollama(vocabulary: GgufVocabulary) -> ModelFiles:
    """Build the tokenizer that Ollama would. This blocks for a second or more."""
    if (rules := _SPLITTINGS.get(vocabulary.architecture)) is None:
        if vocabulary.pre in _NEWER_NAMES:
            vocabulary.pre = "default"
        files = llama_cpp.as_llama_cpp(vocabulary, llama_cpp.OLDER_ENDINGS)
        return replace(files, repeats_bos=True)
    ids = vocabulary.ids()
    specials = list(_keep_reachable(vocabulary.of_type(CONTROL, USER_DEFINED)))
    definition: Json = {"added_tokens": parts.added_tokens(specials, ids)}
    if rules.patterns:
        definition["pre_tokenizer"] = parts.split_by(rules.patterns)
    else:
        definition["normalizer"] = parts.define_space_marks(prefix=False)
    caveat = None
    odd = margins.overlaps(specials)
    compared = vocabulary.architecture in COMPARED
    if vocabulary.model == "llama" and vocabulary.scores and not vocabulary.merges:
        merges, settled = parts.derive_merges(vocabulary, ids, specials)
        options = {"merges": merges, "byte_fallback": True, "ignore_merges": True}
        tokenizer = parts.build(definition | {"model": {"type": "BPE", "vocab": ids, **options}})
        margin = margins.rarities((), [*odd, *parts.find_unspellable(vocabulary, ids)])
        compared &= settled
    elif not vocabulary.merges:
        raise parts.unusable(f"its kind, {vocabulary.model!r}, comes with no merges")
    else:
        count = _Merger(ids, vocabulary.merges, specials, rules.patterns).count
        outline = {"type": "BPE", "vocab": {} if rules.patterns else ids}
        tokenizer = parts.build(definition | {"model": outline}, count)
        margin = margins.rarities(rules.patterns, odd)
        compared &= bool(rules.patterns) == (vocabulary.model == "gpt2")
    if not compared:
        caveat = _UNCOMPARED.format(vocabulary.architecture)
        margin = margins.unknown_splitting
    files = vocabulary.files(tokenizer.with_margin(margin), adds_bos=rules.adds_bos, caveat=caveat)
    return replace(files, repeats_bos=True)


def _keep_reachable(specials: Iterable[str]) -> Iterator[str]:
    """Skip special tokens that contain an earlier one, since Ollama splits on that first."""
    earlier: set[str] = set()
    for token in specials:
        ends = range(len(token) + 1)
        if earlier.isdisjoint(token[start:end] for end in ends for start in range(end)):
            earlier.add(token)
            yield token


class _Merger:
    """Ollama's byte-pair merging, which no library does.

    Where a pair repeats, as in `-----`, others merge the leftmost first. Ollama merges whichever
    its heap gives up first, and may end with another count.
    """

    def __init__(
        self,
        ids: Mapping[str, int],
        merges: list[str],
        specials: list[str],
        patterns: tuple[str, ...],
    ) -> None:
        self._tokens = frozenset(ids)
        self._ranks = {merge: rank for rank, merge in enumerate(merges)}
        spelt = "|".join(map(regex.escape, sorted(specials, key=len, reverse=True)))
        self._specials = regex.compile(spelt or "(?!)")
        self._patterns = [
            regex.compile(f"({_restrict_to_ascii_blanks(pattern)})") for pattern in patterns
        ]
        self._sizes: Cache[int, int] = Cache(_CACHED_WORDS)

    def count(self, text: str) -> int:
        words = self._specials.split(text)
        total = len(words) - 1
        for pattern in self._patterns:
            words = [piece for word in words for piece in pattern.split(word) if piece]
        known = self._sizes.get
        for word in filter(None, words):
            key = fingerprint(word)
            total += known(key) or self._sizes.put(key, self._count_word(word))
        return total

    def _count_word(self, word: str) -> int:
        if self._patterns:
            word = word.encode().decode("latin-1").translate(_BYTE_LETTERS)
        else:
            word = word.replace(" ", parts.SPACE)
        if word in self._tokens:
            return 1
        # A byte-level vocabulary drops what it lacks, and the other kind spells it in bytes.
        return sum(
            symbol in self._tokens or (0 if self._patterns else len(symbol.encode()))
            for symbol in self._merge(word)
            if symbol
        )

    def _merge(self, word: str) -> list[str]:
        symbols = list(word)
        end = len(word)
        heap = _Heap()
        before = list(range(-1, end - 1))
        after = list(range(1, end + 1))

        def offer(left: int, right: int) -> None:
            if left >= 0 and right < end:
                rank = self._ranks.get(f"{symbols[left]} {symbols[right]}")
                if rank is not None:
                    heap.push((rank, left, right, symbols[left] + symbols[right]))

        for left in range(end - 1):
            offer(left, left + 1)
        while heap.entries:
            _, left, right, both = heap.pop()
            fresh = symbols[left] and symbols[right] and symbols[left] + symbols[right] == both
            if fresh and both in self._tokens:
                symbols[left] = both
                symbols[right] = ""
                after[left] = after[right]
                if after[left] < end:
                    before[after[left]] = left
                offer(before[left], left)
                offer(left, after[left])
        return symbols


class _Heap:
    """Ordered by rank alone. `heapq` sifts in another way, and so breaks ties in another."""

    def __init__(self) -> None:
        self.entries: list[tuple[int, int, int, str]] = []

    def push(self, entry: tuple[int, int, int, str]) -> None:
        entries = self.entries
        at = len(self.entries)
        entries.append(entry)
        while at and entries[parent := (at - 1) // 2][0] > entry[0]:
            entries[at] = entries[parent]
            at = parent
        entries[at] = entry

    def pop(self) -> tuple[int, int, int, str]:
        entries = self.entries
        first = entries[0]
        entry = entries.pop()
        at = 0
        size = len(entries)
        while (child := 2 * at + 1) < size:
            child += child + 1 < size and entries[child][0] > entries[child + 1][0]
            if entry[0] <= entries[child][0]:
                break
            entries[at] = entries[child]
            at = child
        if size:
            entries[at] = entry
        return first


def _restrict_to_ascii_blanks(pattern: str) -> str:
    inside = pattern.replace(r"[^\s", f"[^{_BLANKS}")
    return inside.replace(r"\s", f"[{_BLANKS}]").replace(r"\S", f"[^{_BLANKS}]")
