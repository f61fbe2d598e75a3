"""Count a chat request as its engine would, without asking the engine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from typing import Literal

from cabida.core.conversation import Request
from cabida.core.count import Count
from cabida.core.errors import ConfigError
from cabida.counting.templated.files import ModelFiles
from cabida.counting.templated.locate import Located
from cabida.counting.templated.prompts import _mentioned_tools, assemble
from cabida.counting.templated.transformers import TransformersRenderer


class TemplateCounter:
    def __init__(
        self,
        files: ModelFiles,
        *,
        engine: Literal["llama.cpp", "vllm", "transformers"],
        template: str | None = None,
        special_tokens: Mapping[str, str] | None = None,
        image_tokens: int = 1024,
    ) -> None:
        source = template or files.templates.get("default")
        if source is None:
            raise ConfigError("The tokenizer has no chat template. Set `chat_template`.")
        self._files = replace(
            files, special_tokens={**files.special_tokens, **(special_tokens or {})}
        )
        self._renderer = TransformersRenderer(source, self._files.special_tokens)
        self._image_tokens = image_tokens

    def count(self, request: Request, today: date) -> Count:
        prompt = self._renderer.render(request.body, today).prompt
        located = Located(request.conversation, prompt)
        tokenizer = self._files.tokenizer
        tokens, sizes = tokenizer.count_around(prompt, located.texts)
        tools = _mentioned_tools(request.conversation, located, tokenizer.count)
        return assemble(
            request.conversation,
            located,
            sizes,
            tools,
            tokens=tokens,
            method="template",
            image_tokens=self._image_tokens,
            doubts=[],
        )
