"""Load a model's tokenizer, chat templates and special tokens from the hub or a folder."""

from __future__ import annotations

import codecs
import ctypes
import json
import os
import re
import sys
import threading
from pathlib import Path
from typing import Any

import msgspec

from cabida.core.conversation import Json
from cabida.core.errors import ConfigError
from cabida.counting.templated import ModelFiles, Tokenizer
from cabida.counting.templated.cuts import steps

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_CONFIG = "tokenizer_config.json"
_WANTED = [
    "tokenizer.json",
    _CONFIG,
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
]
_loaded: dict[Path, ModelFiles] = {}
_lock = threading.Lock()


def load_tokenizer(source: str) -> ModelFiles:
    """Load from a folder or a hub name. This blocks, and deployments share the result."""
    folder = _folder(source).resolve()
    with _lock:
        if folder not in _loaded:
            try:
                _loaded[folder] = _read(folder)
            except (OSError, ValueError, ConfigError) as error:
                raise ConfigError(
                    f"Cannot read the tokenizer {source!r}: {str(error).rstrip('.')}. "
                    "It needs the model's tokenizer.json and tokenizer_config.json, as published."
                ) from None
            release_memory()
        return _loaded[folder]


def release_memory() -> None:
    """Hand back what building a tokenizer used, which glibc would keep: about 20 MB each."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _folder(source: str) -> Path:
    path = Path(source).expanduser()
    if source and os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on a name that is too long.
        return path
    if path.name == "tokenizer.json" and path.is_file():
        return path.parent
    if not _HUB_NAME.fullmatch(source):
        raise ConfigError(
            f"The tokenizer {source!r} is neither a folder nor a Hugging Face model name "
            "such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    return _cached(source) or _download(source)


def _cached(name: str) -> Path | None:
    """Find a complete copy by the hub cache's documented layout, with no request."""
    from huggingface_hub.constants import HF_HUB_CACHE

    repository = Path(HF_HUB_CACHE, "models--" + name.replace("/", "--"))
    try:
        folder = repository / "snapshots" / (repository / "refs" / "main").read_text().strip()
        # Another program may have fetched the vocabulary alone.
        complete = (folder / "tokenizer.json").is_file() and (
            _templates(folder, _json(folder / _CONFIG)) or os.environ.get("HF_HUB_OFFLINE")
        )
    except (OSError, ValueError):
        return None
    return folder if complete else None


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


def _read(folder: Path) -> ModelFiles:
    def definition() -> bytes:
        return (folder / "tokenizer.json").read_bytes().removeprefix(codecs.BOM_UTF8)

    tokenizer = Tokenizer(definition)
    config = _json(folder / _CONFIG)
    named = {**_json(folder / "special_tokens_map.json"), **config}
    if isinstance(extra := config.get("extra_special_tokens"), dict):
        named |= extra
    special_tokens = {
        name: text
        for name, token in named.items()
        if name.endswith("_token")
        and isinstance(text := token.get("content") if isinstance(token, dict) else token, str)
    }
    before, after = _wrapping(definition())
    return ModelFiles(
        tokenizer=tokenizer,
        templates=_templates(folder, config),
        special_tokens=special_tokens,
        adds_bos=_flag(config.get("add_bos_token"), before),
        adds_eos=_flag(config.get("add_eos_token"), after),
        tokenizer_class=msgspec.convert(config.get("tokenizer_class"), str | None),
    )


def _flag(stated: object, default: bool) -> bool:
    return stated if isinstance(stated, bool) else default


class _Processing(msgspec.Struct):
    post_processor: Json | None = None


def _wrapping(definition: bytes) -> tuple[bool, bool]:
    """Whether the post-processor puts a token before a text, and after it."""
    for step in steps(msgspec.json.decode(definition, type=_Processing).post_processor):
        if single := step.get("single"):
            return "SpecialToken" in single[0], "SpecialToken" in single[-1]
    return False, False


def _templates(folder: Path, config: Json) -> dict[str, str]:
    """Template files outrank the older JSON forms, as they do in transformers."""
    files = {path.stem: path for path in folder.glob("additional_chat_templates/*.jinja")}
    if (folder / "chat_template.jinja").is_file():
        files["default"] = folder / "chat_template.jinja"
    if files:
        return {name: path.read_text("utf-8-sig") for name, path in files.items()}
    stated = _json(folder / "chat_template.json").get("chat_template") or config.get(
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


def _json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        return msgspec.convert(json.loads(path.read_text("utf-8-sig")), dict[str, Any])
    except ValueError as error:
        raise ValueError(f"{path.name} is not a JSON object ({error})") from None
