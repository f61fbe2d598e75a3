"""A prompt's real tokens under Qwen3's template, worked out with nothing of cabida's."""

import json
from functools import lru_cache
from itertools import chain
from pathlib import Path

from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

OPENING = "<|im_start|>"


class QwenPrompts:
    def __init__(self, vocabulary: Path) -> None:
        settings = json.loads((vocabulary / "tokenizer_config.json").read_text(encoding="utf-8"))
        jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        jinja.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
        self._template = jinja.from_string(settings["chat_template"])
        loaded = Tokenizer.from_file(str(vocabulary / "tokenizer.json"))
        encode = (loaded.compile() if hasattr(loaded, "compile") else loaded).encode
        self._message = lru_cache(8192)(
            lambda text: list(encode(OPENING + text, add_special_tokens=False).ids)
        )

    def text(self, messages: list[dict], tools: list[dict]) -> str:
        shown = [each | {"content": each.get("content") or ""} for each in messages]
        return self._template.render(messages=shown, tools=tools, add_generation_prompt=True)

    def tokens(self, text: str) -> list[int]:
        """No token spans a special one, so each message is tokenized once."""
        return list(chain.from_iterable(map(self._message, text.split(OPENING)[1:])))
