"""Count a chat request as its engine would, without asking the engine.

What is added to the bound of an inexact count is an allowance by judgement, not a measured maximum.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date

import msgspec

from cabida.cache import Cache, fingerprint
from cabida.core.conversation import Request
from cabida.core.count import Count, divide_tokens
from cabida.core.errors import NO_TEMPLATE, ConfigError, LimitExceeded, TemplateRefused
from cabida.counting.templated.engine import Renderer
from cabida.counting.templated.files import ModelFiles
from cabida.counting.templated.locate import TextLocations
from cabida.counting.templated.prompts import (
    assemble,
    at_least,
    list_tokenizer_caveats,
    tool_text,
)

_CACHED_TOOL_SETS = 256
_HUGE_CHARACTERS = 2**20
"""A prompt of fewer characters is counted to its end, which takes a moment and tells more."""


class TemplateCounter:
    """Counts for one deployment. Building one blocks; counting is safe from several threads."""

    def __init__(
        self,
        files: ModelFiles,
        *,
        renderer: type[Renderer],
        template: str | None = None,
        special_tokens: Mapping[str, str] | None = None,
        image_tokens: int = 1024,
    ) -> None:
        sources = files.templates if template is None else {"default": template}
        default = sources.get("default") or sources.get("tool_use")
        if not default or default.isspace():
            raise ConfigError(
                "The model has no chat template, or an empty one. Set `chat_template` to a Jinja "
                "file, or name the tokenizer of the model's instruction-tuned version.",
                code=NO_TEMPLATE,
            )
        tokens = {**files.special_tokens, **(special_tokens or {})}
        self._plain = self._with_tools = renderer(default, tokens)
        if sources.get("tool_use", default) != default:
            self._with_tools = renderer(sources["tool_use"], tokens)
        self._files = replace(renderer.adapt_files(files), special_tokens=tokens)
        self._image_tokens = image_tokens
        self._tool_sets: Cache[int, tuple[int, ...]] = Cache(_CACHED_TOOL_SETS)

    def count(self, request: Request, today: date, ceiling: int | None = None) -> Count:
        """Count a request. A huge one is counted only past `ceiling`, and marked `at_least`."""
        body = request.body
        conversation = request.conversation
        files = self._files
        renderer = self._with_tools if body.get("tools") else self._plain
        prompt, caveats = renderer.render(body, today)
        located = TextLocations(conversation, prompt)
        huge = ceiling is not None and len(prompt) > max(_HUGE_CHARACTERS, ceiling)
        if huge and (floor := files.tokenizer.at_least(prompt, ceiling or 0)):
            return at_least(located, floor, len(prompt), self._image_tokens)
        tokens, margin, sizes = files.tokenizer.count_around(prompt, located.texts)
        added, more_caveats = renderer.count_added_tokens(body, prompt, files)
        tokens += added
        caveats += more_caveats + list_tokenizer_caveats(files, tokens, margin, conversation)
        tools: tuple[int, ...] = ()
        if conversation.tools:
            offered = msgspec.json.encode([conversation.tools, body.get("chat_template_kwargs")])
            key = fingerprint(offered)
            known = self._tool_sets
            tools = known.get(key) or known.put(key, self._size_tools(renderer, request, today))
        return assemble(located, tokens, sizes, tools, "template", self._image_tokens, caveats)

    def _size_tools(self, renderer: Renderer, request: Request, today: date) -> tuple[int, ...]:
        """Count the tools by what they add to a one-line conversation, instructions included."""
        count = self._files.tokenizer.count
        weights = [count(tool_text(tool)) for tool in request.conversation.tools]
        probe = {
            "messages": [{"role": "user", "content": "Hello"}],
            "chat_template_kwargs": request.body.get("chat_template_kwargs"),
        }
        try:
            without = renderer.render(probe, today).prompt
            offered = renderer.render({**probe, "tools": request.body.get("tools")}, today).prompt
        except (TemplateRefused, LimitExceeded):
            return tuple(weights)
        return divide_tokens(weights, max(0, count(offered) - count(without)))
