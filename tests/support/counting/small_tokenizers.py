"""Tokenizers of a few tokens, one for each way of treating spaces and added tokens."""

import json
from functools import cache

from cabida.counting.templated.tokenizer import Tokenizer

METASPACE = {"type": "Metaspace", "replacement": "▁"}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
PIPELINES = {
    "bytes": {"pre_tokenizer": BYTE_LEVEL | {"use_regex": True}},
    "bytes, prefixed": {
        "pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": True, "use_regex": True}
    },
    "bytes, unsplit": {"pre_tokenizer": BYTE_LEVEL | {"use_regex": False}},
    "first": {"pre_tokenizer": METASPACE | {"prepend_scheme": "first", "split": False}},
    "always": {"pre_tokenizer": METASPACE | {"prepend_scheme": "always", "split": True}},
    "prepend": {
        "normalizer": {
            "type": "Sequence",
            "normalizers": [{"type": "Prepend", "prepend": "▁"}, SPACES],
        }
    },
    "lowercase": {
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": BYTE_LEVEL | {"use_regex": True},
    },
}
FLAGS = ["plain", "lstrip", "rstrip", "normalized", "single_word"]


def definition(pipeline, flag, spanning=False):
    space, newline = ("Ġ", "Ċ") if "ByteLevel" in str(PIPELINES[pipeline]) else ("▁", "\n")
    merges = [("a", "b"), (space, "a"), (space, "ab"), (space, space), (newline, newline)]
    merges = [("b", space)] * spanning + merges + [(space, "<"), (">", newline)]
    letters = [*"abAendstu<>[éÃ©", space, newline]
    vocabulary = {token: at for at, token in enumerate(letters + [a + b for a, b in merges])}
    added = [
        {"id": len(vocabulary) + at, "content": content, "special": content == "<s>"}
        | {name: name == flag and content != "<s>" for name in FLAGS[1:]}
        for at, content in enumerate(["<s>", "<t>", "end"] + ["[<s>"] * spanning)
    ]
    model = {"type": "BPE", "vocab": vocabulary, "merges": merges}
    whole = {"version": "1.0", "added_tokens": added, "model": model} | PIPELINES[pipeline]
    return json.dumps(whole).encode()


@cache
def small(pipeline, flag, spanning):
    return Tokenizer(lambda: definition(pipeline, flag, spanning), cache_entries=64)
