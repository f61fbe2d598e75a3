from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from cabida.background import offload, once
from cabida.core.conversation import Conversation, Json, Reasoning, Text, ToolCall, ToolResult
from cabida.core.count import Count
from cabida.core.failure import UpstreamFailed
from cabida.engines.generic import Counting, Engine, Facts, field, tokens
from cabida.wire.encoding import call_arguments
from cabida.wire.translation import approximate_chat

if TYPE_CHECKING:
    from cabida.counting.templated import ModelFiles
    from cabida.upstream.endpoint import Endpoint

MODEL_LOAD_SECONDS = 300


class Ollama(Engine):
    name = "ollama"
    base_url = "http://127.0.0.1:11434/v1"
    self_hosted = True
    telltale = ("../api/version", "version")
    truncates = True
    loads_when_asked = True
    takes_tokenizer = False

    async def learn(self, endpoint: Endpoint, model: str | None) -> Facts:
        model = model or (await self.entry(endpoint, None))["id"]
        shown = await endpoint.ask("../api/show", {"model": model})
        info, capabilities = shown.get("model_info") or {}, shown.get("capabilities")
        # Only a loaded model shows its window, and this loads it as a request would.
        path = "../api/embed" if "embedding" in (capabilities or ()) else "../api/generate"
        await endpoint.ask(path, {"model": model}, timeout=MODEL_LOAD_SECONDS)
        names = (model.lower(), f"{model.lower()}:latest")
        running = (await endpoint.ask("../api/ps"))["models"]
        loaded: Json = next((each for each in running if each["name"].lower() in names), {})
        return Facts(
            model=model,
            served_window=tokens(loaded.get("context_length")),
            trained_window=tokens(info.get(f"{info.get('general.architecture')}.context_length")),
            tools=capabilities and "tools" in capabilities,
            images=capabilities and "vision" in capabilities,
            revision=loaded.get("digest"),
        )

    async def count_prompt(self, counting: Counting) -> Count:
        """Render through the native route, because only there can truncation be turned off."""
        from cabida.counting.templated import count_prompt

        endpoint, model = counting.endpoint, counting.model
        said = approximate_chat(counting.request).conversation
        files = await _files(counting)
        reply = await endpoint.ask("../api/chat", _native(said, model), timeout=MODEL_LOAD_SECONDS)
        prompt = field(reply, str, "_debug_info", "rendered_template")
        count = partial(count_prompt, said, prompt, files, image_tokens=counting.image_tokens)
        return await offload(counting.size, count)

    async def count_total(self, counting: Counting) -> None:
        return None

    async def count_inputs(
        self, counting: Counting, texts: Sequence[str], window: int | None
    ) -> list[tuple[int, int]]:
        files = await _files(counting)
        sizes = await offload(counting.size, lambda: list(map(files.input_size, texts)))
        for index, (likely, most) in enumerate(sizes):
            if window and likely <= window < most:
                # Only the native route can refuse an input, and so say whether it fits.
                question = {"model": counting.model, "input": texts[index], "truncate": False}
                with suppress(UpstreamFailed):
                    reply = await counting.endpoint.ask("../api/embed", question, timeout=60)
                    sizes[index] = (field(reply, int, "prompt_eval_count"),) * 2
        return sizes


async def _files(counting: Counting) -> ModelFiles:
    served = (counting.endpoint.address, counting.model, counting.serving)
    return await once(served, partial(_vocabulary, counting.endpoint, counting.model))


async def _vocabulary(endpoint: Endpoint, model: str) -> ModelFiles:
    from cabida.assets.gguf_vocabulary import tokenizer_from_gguf
    from cabida.assets.tokenizers import release_memory

    shown = await endpoint.ask("../api/show", {"model": model, "verbose": True}, timeout=60)
    files = await asyncio.to_thread(tokenizer_from_gguf, field(shown, dict, "model_info"))
    del shown
    release_memory()
    return files


def _native(conversation: Conversation, model: str) -> Json:
    names: dict[str, str] = {}
    messages: list[Json] = []
    for message in conversation.messages:
        base: Json = {"role": message.role}
        texts = []
        for part in message.parts:
            if isinstance(part, Text):
                texts.append(part.text)
            elif isinstance(part, Reasoning):
                base["thinking"] = part.text
            elif isinstance(part, ToolCall):
                names[part.id] = part.name
                call = {"name": part.name, "arguments": call_arguments(part)}
                base.setdefault("tool_calls", []).append({"id": part.id, "function": call})
            elif isinstance(part, ToolResult):
                base |= {"tool_call_id": part.call_id, "tool_name": names.get(part.call_id, "")}
                texts += [each.text for each in part.parts if isinstance(each, Text)]
        # Its Chat route makes a message of each text part.
        messages += [{"role": message.role, "content": text} for text in texts[:-1]]
        messages.append(base | {"content": texts[-1] if texts else ""})
    tools = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in conversation.tools
    ]
    question: Json = {
        "model": model,
        "messages": messages,
        "tools": [{"type": "function", "function": tool} for tool in tools],
        "stream": False,
        "truncate": False,
        "_debug_render_only": True,
        # A release that ignores the flag above would otherwise write a whole answer.
        "options": {"num_predict": 1},
    }
    if effort := conversation.reasoning_effort:
        question["think"] = effort != "none" and effort
    return question


ENGINE = Ollama()
