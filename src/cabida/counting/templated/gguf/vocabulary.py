"""The vocabulary in a GGUF file, and the parts of a tokenizer that any engine builds from it."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import msgspec

from cabida.core.conversation import Json
from cabida.core.errors import ConfigError
from cabida.counting.templated.files import ModelFiles
from cabida.counting.templated.tokenizer import BYTE_LEVEL, CountTokens, Tokenizer

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
SPACE = "▁"
_TEMPLATE = "tokenizer.chat_template"


class GgufVocabulary(msgspec.Struct, kw_only=True):
    model: str
    tokens: list[str]
    pre: str = "default"
    merges: list[str] | None = None
    scores: list[float] | None = None
    token_type: list[int] | None = None
    bos_token_id: int | None = None
    eos_token_id: int | None = None
    add_bos_token: bool | None = None
    add_eos_token: bool = False
    add_space_prefix: bool = True
    name: str = ""
    architecture: str = ""
    templates: dict[str, str] = {}

    def of_type(self, *wanted: int) -> list[str]:
        typed = zip(self.tokens, self.token_type or (), strict=False)
        return [token for token, kind in typed if kind in wanted and token]

    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    def files(self, tokenizer: Tokenizer, *, adds_bos: bool, caveat: str | None) -> ModelFiles:
        """Wrap a tokenizer as the model's files. `adds_bos` applies if the GGUF does not say."""
        named = {"bos_token": self.bos_token_id, "eos_token": self.eos_token_id}
        return ModelFiles(
            tokenizer=tokenizer,
            templates=self.templates,
            special_tokens={
                name: self.tokens[index]
                for name, index in named.items()
                if index is not None and 0 <= index < len(self.tokens)
            },
            adds_bos=adds_bos if self.add_bos_token is None else self.add_bos_token,
            adds_eos=self.add_eos_token,
            caveat=caveat,
        )


def read_vocabulary(metadata: Mapping[str, Any]) -> GgufVocabulary:
    """Read a vocabulary from a GGUF file's metadata, which Ollama reports as `model_info`."""
    stated = {
        key.removeprefix(prefix): value
        for prefix in ("general.", "tokenizer.ggml.")
        for key, value in metadata.items()
        if key.startswith(prefix)
    }
    stated["templates"] = {
        key.removeprefix(_TEMPLATE).lstrip(".") or "default": source
        for key, source in metadata.items()
        if key.startswith(_TEMPLATE) and isinstance(source, str)
    }
    try:
        return msgspec.convert(stated, GgufVocabulary)
    except msgspec.ValidationError as error:
        raise unusable(str(error)) from None


def unusable(cause: str) -> ConfigError:
    return ConfigError(
        f"Cannot build a tokenizer from the GGUF vocabulary: {cause}. "
        "Set `tokenizer` to the model's Hugging Face name or folder."
    )


def build(definition: Json, count: CountTokens | None = None) -> Tokenizer:
    # Compressed, since it is kept only in case a variant is wanted.
    packed = zlib.compress(msgspec.json.encode({"version": "1.0", **definition}), 1)
    return Tokenizer(lambda: zlib.decompress(packed), count=count)


def added_tokens(
    specials: Iterable[str], ids: Mapping[str, int], stripping: Iterable[str] = ()
) -> list[Json]:
    """Define special tokens for tokenizer.json. Those in `stripping` swallow following blanks."""
    flags = dict.fromkeys(("single_word", "lstrip", "normalized"), False)
    stripped = set(stripping)
    return [
        {"id": ids[token], "content": token, "special": True, "rstrip": token in stripped, **flags}
        for token in sorted(set(specials), key=ids.__getitem__)
    ]


def split_by(patterns: Iterable[str], *, byte_level: bool = True) -> Json:
    steps: list[Json] = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in patterns
    ]
    last = [BYTE_LEVEL | {"use_regex": False}] * byte_level
    return {"type": "Sequence", "pretokenizers": steps + last}


def define_space_marks(*, prefix: bool) -> Json:
    """Define the normaliser that marks spaces. A prefix also follows every special token."""
    first = [{"type": "Prepend", "prepend": SPACE}] * prefix
    spaces = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
    return {"type": "Sequence", "normalizers": [*first, spaces]}


def parse_merges(merges: Iterable[str], ids: Mapping[str, int]) -> list[tuple[str, str]]:
    cuts = ((merge, merge.find(" ", 1)) for merge in merges)
    return _keep_possible(((merge[:cut], merge[cut + 1 :]) for merge, cut in cuts), ids)


def derive_merges(
    vocabulary: GgufVocabulary, ids: Mapping[str, int], specials: Iterable[str]
) -> tuple[list[tuple[str, str]], bool]:
    """SentencePiece's merges, and whether the scores settle their order.

    It joins the two neighbours whose union scores highest, and of equals the leftmost. Runs of one
    character often score alike, and to take the longest first has the same effect on those.
    """
    spelt_out = {token for token in specials if SPACE not in token}
    scored = zip(vocabulary.scores or (), vocabulary.tokens, strict=False)
    ranked = sorted((-score, -len(token), token) for score, token in scored)
    merges: list[tuple[str, str]] = []
    formed = []
    for rank, _, token in ranked:
        halves = [(token[:at], token[at:]) for at in range(1, len(token)) if token[:at] in ids]
        if token not in spelt_out and (halves := [pair for pair in halves if pair[1] in ids]):
            merges += halves
            formed.append((rank, token))
    tied = (one + other for (rank, one), (same, other) in pairwise(formed) if rank == same)
    return merges, all(len(set(both)) == 1 for both in tied)


def find_unspellable(vocabulary: GgufVocabulary, ids: Mapping[str, int]) -> Sequence[str]:
    """List characters that occur inside tokens but are not tokens. Engines still merge them."""
    return sorted(set("".join(vocabulary.of_type(NORMAL))) - ids.keys() - {" "})


def _keep_possible(
    pairs: Iterable[tuple[str, str]], ids: Mapping[str, int]
) -> list[tuple[str, str]]:
    return [pair for pair in pairs if pair[0] in ids and pair[1] in ids and "".join(pair) in ids]
