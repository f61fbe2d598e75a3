"""Load a model's tokenizer, chat templates and special tokens from the hub or from disk."""

import codecs
import ctypes
import json
import os
import re
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from cabida.core.conversation import Json
from cabida.core.errors import ConfigError
from cabida.counting.templated.cuts import AddedToken
from cabida.counting.templated.files import ModelFiles
from cabida.counting.templated.gguf import conversion
from cabida.counting.templated.gguf.llama_cpp import as_llama_cpp
from cabida.counting.templated.tokenizer import Tokenizer
from cabida.files import MIB, read_file, read_text_file
from cabida.tokenizers.gguf_vocabulary import read_gguf, read_sentencepiece

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_CONFIG = "tokenizer_config.json"
_SCORES = "tokenizer.model"
_NO_JSON = "The model has no tokenizer.json, so it is counted as llama.cpp would count it."
_WANTED = [
    "tokenizer.json",
    _SCORES,
    _CONFIG,
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
]


def load_tokenizer(source: str) -> ModelFiles:
    """Load from a folder, a GGUF file or a hub name. This blocks, and nothing is kept."""
    path = _locate(source).resolve()
    try:
        files = (
            _read_folder(path) if path.is_dir() else _mark_gguf_only(as_llama_cpp(read_gguf(path)))
        )
    except (OSError, ValueError, ConfigError) as error:
        raise ConfigError(
            f"Cannot read the tokenizer {source!r}: {str(error).rstrip('.')}. "
            "It needs the model's tokenizer.json and tokenizer_config.json, as published, "
            "or its GGUF file."
        ) from None
    release_memory()
    return files


def release_memory() -> None:
    """Hand back what building a tokenizer used, which glibc would keep: about 20 MB each."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _locate(source: str) -> Path:
    path = Path(source).expanduser()
    if source and os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on a name that is too long.
        return path
    if os.path.isfile(path):  # noqa: PTH113
        return path.parent if path.name in ("tokenizer.json", _SCORES) else path
    if not _HUB_NAME.fullmatch(source):
        raise ConfigError(
            f"The tokenizer {source!r} is neither a folder nor a GGUF file, nor a hub name "
            "such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    return _find_cached(source) or _download(source)


def _find_cached(name: str) -> Path | None:
    """Find a complete copy in the hub's cache, with no request."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(OSError, ValueError):
        if isinstance(file := try_to_load_from_cache(name, "tokenizer.json"), str):
            folder = Path(file).parent
            # Another program may have fetched the vocabulary alone.
            if _read_templates(folder, _read_json(folder / _CONFIG)) or os.environ.get(
                "HF_HUB_OFFLINE"
            ):
                return folder
    return None


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=_WANTED))
    except Exception as error:  # The hub client lets its HTTP library's errors through.
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise ConfigError(
            f"Cannot download the tokenizer {name!r}: {cause}. Check the name and the network, "
            "set HF_TOKEN if the model is gated, or set `tokenizer` to a folder that holds its "
            "tokenizer.json."
        ) from None


def _read_folder(folder: Path) -> ModelFiles:
    config = _read_json(folder / _CONFIG)
    named = {**_read_json(folder / "special_tokens_map.json"), **config}
    if isinstance(extra := config.get("extra_special_tokens"), dict):
        named |= extra
    special_tokens = {
        name: text
        for name, token in named.items()
        if name.endswith("_token")
        and isinstance(text := token.get("content") if isinstance(token, dict) else token, str)
    }
    templates = _read_templates(folder, config)
    definition = folder / "tokenizer.json"
    if not definition.exists() and (scored := _load_sentencepiece(folder, config, [])):
        special_tokens = {**scored.special_tokens, **special_tokens}
        return _mark_gguf_only(replace(scored, templates=templates, special_tokens=special_tokens))
    tokenizer = Tokenizer(lambda: read_file(definition, 256 * MIB).removeprefix(codecs.BOM_UTF8))
    files = ModelFiles(
        tokenizer=tokenizer,
        templates=templates,
        special_tokens=special_tokens,
        adds_bos=_read_flag(config.get("add_bos_token"), tokenizer.opens_with_token),
        adds_eos=_read_flag(config.get("add_eos_token"), tokenizer.closes_with_token),
        tokenizer_class=msgspec.convert(config.get("tokenizer_class"), str | None),
    )
    return replace(files, as_gguf=cache(partial(_convert_to_gguf, folder, config, files)))


def _convert_to_gguf(folder: Path, config: Json, files: ModelFiles) -> ModelFiles:
    """Convert as llama.cpp's converter does, which prefers tokenizer.model to tokenizer.json."""
    try:
        scored = None
        if not files.tokenizer.byte_level:
            scored = _load_sentencepiece(folder, config, files.tokenizer.outline().added_tokens)
        return scored or conversion.from_tokenizer_json(files, config)
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read the tokenizer in {folder}: {error}.") from None


def _load_sentencepiece(folder: Path, config: Json, added: list[AddedToken]) -> ModelFiles | None:
    path = folder / _SCORES
    if not (path.is_file() and (vocabulary := read_sentencepiece(read_file(path, 64 * MIB)))):
        return None
    listed = msgspec.convert(config.get("added_tokens_decoder") or {}, dict[str, AddedToken])
    added = [*added, *(msgspec.structs.replace(token, id=int(at)) for at, token in listed.items())]
    return conversion.from_sentencepiece(vocabulary, added, config)


def _mark_gguf_only(files: ModelFiles) -> ModelFiles:
    """Mark a tokenizer as exact on llama.cpp only, since other engines load a different one."""
    return replace(files, caveat=files.caveat or _NO_JSON, as_gguf=lambda: files)


def _read_flag(stated: object, default: bool) -> bool:
    return stated if isinstance(stated, bool) else default


def _read_templates(folder: Path, config: Json) -> dict[str, str]:
    """Read the chat templates. Files outrank the older JSON forms, as in transformers."""
    files = {path.stem: path for path in folder.glob("additional_chat_templates/*.jinja")}
    if (folder / "chat_template.jinja").is_file():
        files["default"] = folder / "chat_template.jinja"
    if files:
        return {name: read_text_file(path) for name, path in files.items()}
    stated = _read_json(folder / "chat_template.json").get("chat_template") or config.get(
        "chat_template"
    )
    if isinstance(stated, list):
        entries = msgspec.convert(stated, list[_NamedTemplate])
        return {entry.name: entry.template for entry in entries}
    if isinstance(stated, str):
        return {"default": stated}
    return msgspec.convert(stated or {}, dict[str, str])


class _NamedTemplate(msgspec.Struct):
    name: str
    template: str


def _read_json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        return msgspec.convert(json.loads(read_text_file(path)), dict[str, Any])
    except ValueError as error:
        raise ValueError(f"{path.name} is not a JSON object ({error})") from None
