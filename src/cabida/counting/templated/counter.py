"""Count a chat request as its engine would, without asking the engine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from typing import Literal, TypeAlias

import msgspec

from cabida.core.cache import Cache, fingerprint
from cabida.core.conversation import Json, Request
from cabida.core.count import Count
from cabida.core.errors import ConfigError, LimitExceeded, TemplateRefused
from cabida.counting.templated import prompts
from cabida.counting.templated.engine import Renderer
from cabida.counting.templated.files import ModelFiles
from cabida.counting.templated.llama_cpp.renderer import LlamaCppRenderer
from cabida.counting.templated.locate import Located
from cabida.counting.templated.transformers import TransformersRenderer
from cabida.counting.templated.vllm import VllmRenderer

Engine: TypeAlias = Literal["llama.cpp", "vllm", "transformers"]

_RENDERERS: dict[Engine, type[Renderer]] = {
    "llama.cpp": LlamaCppRenderer,
    "vllm": VllmRenderer,
    "transformers": TransformersRenderer,
}
_TOOL_SETS = 256
_GPT2_SPLIT = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
_OWN_RENDERER_TOKENS = ("<|channel|>", "[INST]")


class TemplateCounter:
    """Counts for one deployment. Building one blocks; counting is safe from several threads."""

    def __init__(
        self,
        files: ModelFiles,
        *,
        engine: Engine,
        template: str | None = None,
        special_tokens: Mapping[str, str] | None = None,
        image_tokens: int = 1024,
    ) -> None:
        sources = files.templates if template is None else {"default": template}
        default = sources.get("default") or sources.get("tool_use")
        if not default or default.isspace():
            raise ConfigError(
                "The model has no chat template, or an empty one. Set `chat_template` to a Jinja "
                "file, or name the tokenizer of the model's instruction-tuned version."
            )
        tokens = {**files.special_tokens, **(special_tokens or {})}
        self._plain = self._with_tools = _RENDERERS[engine](default, tokens)
        if sources.get("tool_use", default) != default:
            self._with_tools = _RENDERERS[engine](sources["tool_use"], tokens)
        self._engine = engine
        self._files = _as_loaded_by(engine, replace(files, special_tokens=tokens))
        self._image_tokens = image_tokens
        self._tool_sets: Cache[int, tuple[int, ...]] = Cache(_TOOL_SETS)

    def count(self, request: Request, today: date) -> Count:
        body, conversation, files = request.body, request.conversation, self._files
        prompt, doubts = self._renderer(body).render(body, today)
        located = Located(conversation, prompt)
        tokens, sizes = files.tokenizer.count_around(prompt, located.texts)
        if self._engine == "llama.cpp":
            tokens += prompts.added_tokens(prompt, files)
            doubts += prompts.skipped_doubts(files, prompt)
        elif self._engine == "vllm" and body.get("add_special_tokens"):
            tokens += files.adds_bos + files.adds_eos
        tools: tuple[int, ...] = ()
        if conversation.tools:
            offered = msgspec.json.encode([conversation.tools, body.get("chat_template_kwargs")])
            key, known = fingerprint(offered), self._tool_sets
            tools = known.get(key) or known.put(key, self._size_tools(request, today))
        return prompts.assemble(
            conversation,
            located,
            sizes,
            tools,
            tokens=tokens,
            method="template",
            image_tokens=self._image_tokens,
            doubts=doubts + prompts.tokenizer_doubts(files, tokens, conversation),
        )

    def _renderer(self, body: Json) -> Renderer:
        return self._with_tools if body.get("tools") else self._plain

    def _size_tools(self, request: Request, today: date) -> tuple[int, ...]:
        """The tools cost what they add to a one-line conversation, instructions and all."""
        count = self._files.tokenizer.count
        weights = [count(prompts.tool_text(tool)) for tool in request.conversation.tools]
        renderer = self._renderer(request.body)
        probe = {
            "messages": [{"role": "user", "content": "Hello"}],
            "chat_template_kwargs": request.body.get("chat_template_kwargs"),
        }
        try:
            without = renderer.render(probe, today).prompt
            offered = renderer.render({**probe, "tools": request.body.get("tools")}, today).prompt
        except (TemplateRefused, LimitExceeded):
            return tuple(weights)
        return prompts.shares(weights, max(0, count(offered) - count(without)))


def _as_loaded_by(engine: Engine, files: ModelFiles) -> ModelFiles:
    """Engines do not all use tokenizer.json as it was published."""
    tokenizer, doubt = files.tokenizer, files.doubt
    if engine == "llama.cpp":
        if not tokenizer.byte_level:
            doubt = doubt or "llama.cpp places spaces its own way in a SentencePiece vocabulary."
        elif tokenizer.normalizers == ["NFC"]:
            tokenizer = tokenizer.variant(normalizer=None)
    elif engine == "vllm":
        rebuilt = (files.tokenizer_class or "").removesuffix("Fast")
        if rebuilt == "GPT2Tokenizer" and tokenizer.pre_tokenizers != ["ByteLevel"]:
            tokenizer = tokenizer.variant(pre_tokenizer=_GPT2_SPLIT | {"use_regex": True})
        elif rebuilt == "LlamaTokenizer" and "Metaspace" not in tokenizer.pre_tokenizers:
            doubt = doubt or "vLLM rebuilds this tokenizer, and may place spaces differently."
        if any(tokenizer.count(token) == 1 for token in _OWN_RENDERER_TOKENS):
            doubt = (
                doubt or "vLLM may render this model with its maker's library, not its template."
            )
    return replace(files, tokenizer=tokenizer, doubt=doubt)
