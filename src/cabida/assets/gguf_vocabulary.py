"""Build a tokenizer from a GGUF file's vocabulary, as Ollama's `/api/show` reports it."""

import zlib
from collections.abc import Mapping
from typing import Any

import msgspec

from cabida.assets.splitting import BY_GGUF_NAME, LLAMA3_NAMES
from cabida.core.conversation import Json
from cabida.core.errors import ConfigError
from cabida.counting.templated import ModelFiles, Tokenizer
from cabida.counting.templated.tokenizer import BYTE_LEVEL

_PREFIX = "tokenizer.ggml."
_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4
_VERIFIED = frozenset({"smollm"})
"""Pre-tokenizers whose counts were compared with a real engine's."""


class _Vocabulary(msgspec.Struct):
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


def tokenizer_from_gguf(model_info: Mapping[str, Any]) -> ModelFiles:
    """Read `model_info` from a verbose `/api/show`. This blocks for about a second."""
    stated = {key.removeprefix(_PREFIX): value for key, value in model_info.items()}
    try:
        vocabulary = msgspec.convert(stated, _Vocabulary)
    except msgspec.ValidationError as error:
        raise _unusable(str(error)) from None
    if vocabulary.model == "gpt2" and vocabulary.merges:
        kind, definition = vocabulary.pre, _byte_level(vocabulary)
    elif vocabulary.model == "bert":
        kind, definition = "WordPiece", _wordpiece(vocabulary)
    elif vocabulary.merges or (vocabulary.model == "llama" and vocabulary.scores):
        kind, definition = "SentencePiece", _sentencepiece(vocabulary)
    else:
        raise _unusable(f"its kind, {vocabulary.model!r}, comes with no merges")
    # Compressed, since it is kept only in case a variant is wanted.
    packed = zlib.compress(msgspec.json.encode(definition), 1)
    ids = {"bos_token": vocabulary.bos_token_id, "eos_token": vocabulary.eos_token_id}
    if (adds_bos := vocabulary.add_bos_token) is None:
        adds_bos = kind in ("SentencePiece", "tekken", *LLAMA3_NAMES)
    template = model_info.get("tokenizer.chat_template")
    return ModelFiles(
        tokenizer=Tokenizer(lambda: zlib.decompress(packed)),
        templates={"default": template} if isinstance(template, str) else {},
        special_tokens={
            name: vocabulary.tokens[index]
            for name, index in ids.items()
            if index is not None and 0 <= index < len(vocabulary.tokens)
        },
        adds_bos=adds_bos or kind == "WordPiece",
        adds_eos=vocabulary.add_eos_token or kind == "WordPiece",
        doubt=None
        if kind in _VERIFIED
        else f"The {kind} tokenizer was rebuilt from the engine's vocabulary, and may differ.",
    )


def _unusable(cause: str) -> ConfigError:
    return ConfigError(
        f"Cannot build a tokenizer from the engine's vocabulary: {cause}. "
        "Set `tokenizer` to the model's Hugging Face name or folder."
    )


def _byte_level(vocabulary: _Vocabulary) -> Json:
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in BY_GGUF_NAME.get(vocabulary.pre, BY_GGUF_NAME["smollm"])
    ]
    steps = [*splits, BYTE_LEVEL | {"use_regex": False}]
    definition = _definition(vocabulary, ignore_merges=vocabulary.pre in (*LLAMA3_NAMES, "tekken"))
    return definition | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


def _sentencepiece(vocabulary: _Vocabulary) -> Json:
    prefix = [{"type": "Prepend", "prepend": "▁"}] if vocabulary.add_space_prefix else []
    spaces = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    definition = _definition(vocabulary, byte_fallback=True)
    return definition | {"normalizer": {"type": "Sequence", "normalizers": [*prefix, spaces]}}


def _wordpiece(vocabulary: _Vocabulary) -> Json:
    """GGUF marks the pieces that begin a word, where tokenizers marks those that continue one."""
    kinds = vocabulary.token_type or ()
    special = [index for index, kind in enumerate(kinds) if kind in (_UNKNOWN, _CONTROL)]
    ids = {
        token if index in special else token[1:] if token.startswith("▁") else f"##{token}": index
        for index, token in enumerate(vocabulary.tokens)
    }
    pieces = {
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 2**20,
    }
    cleaning = dict.fromkeys(("clean_text", "handle_chinese_chars", "lowercase"), True)
    return {
        "version": "1.0",
        "normalizer": {"type": "BertNormalizer", "strip_accents": True, **cleaning},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"type": "WordPiece", "vocab": {"[UNK]": len(ids)} | ids, **pieces},
    }


def _definition(vocabulary: _Vocabulary, **options: bool) -> Json:
    ids = {token: index for index, token in enumerate(vocabulary.tokens)}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": index, "content": token, "special": kind != _USER_DEFINED, **flags}
        for index, (token, kind) in enumerate(
            zip(vocabulary.tokens, vocabulary.token_type or (), strict=False)
        )
        if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED) and token and ids[token] == index
    ]
    model = {"type": "BPE", "vocab": ids, "merges": _merges(vocabulary, ids), **options}
    return {"version": "1.0", "added_tokens": added, "model": model}


def _merges(vocabulary: _Vocabulary, ids: Mapping[str, int]) -> list[tuple[str, str]]:
    if vocabulary.merges:
        cuts = ((merge, merge.find(" ", 1)) for merge in vocabulary.merges)
        pairs = [(merge[:cut], merge[cut + 1 :]) for merge, cut in cuts]
    else:
        # SentencePiece joins the two neighbours whose union scores highest.
        ranked = sorted(
            zip(vocabulary.scores or (), vocabulary.tokens, strict=False), key=lambda pair: -pair[0]
        )
        pairs = [(token[:at], token[at:]) for _, token in ranked for at in range(1, len(token))]
    return [
        (left, right)
        for left, right in pairs
        if left in ids and right in ids and left + right in ids
    ]
