from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from cabida.background import offload, once
from cabida.core.change import Change
from cabida.core.conversation import Json
from cabida.core.count import Count
from cabida.core.failure import UpstreamFailed
from cabida.engines.generic import CountRequest, Engine, Facts, field, from_environment, tokens
from cabida.engines.quirks import settings, tools
from cabida.engines.quirks.reasoning import name_reasoning
from cabida.engines.quirks.transforms import Target, Transform
from cabida.wire.body_edits import Edit, without
from cabida.wire.translation import approximate_chat

if TYPE_CHECKING:
    from cabida.counting.templated.engine import Renderer
    from cabida.counting.templated.files import ModelFiles
    from cabida.upstream.endpoint import Endpoint

TRIAL_SECONDS = 30
TRIALS = (
    "Hi",
    "x" + "\n" * 35 + "x" + "=" * 41 + "x",
    "It's McDonald'S 1234567 </s> ~x a/b;\n/c \u00a0\u00a0\u00a0d தமிழ் हिन्दी 東京で ПриМер",
)
"""These show its BOS, its merging and its splitting. In one text, differences could cancel."""
_SLOWER = 100
"""Its own merging is imitated in Python, at about this many times the cost."""
_DIFFERS = "Ollama counted a trial text differently from the tokenizer rebuilt from its vocabulary."
_UNTRIED = "Ollama may tokenize text that it embeds in another way."
_AS_REASONING = name_reasoning("reasoning")


def lift_effort(body: Json, target: Target) -> Edit | None:
    """It also reads an effort from `reasoning`, and that one first."""
    reasoning = body.get("reasoning")
    effort = reasoning.get("effort") if isinstance(reasoning, dict) else None
    if effort is None or effort in (target.profile.efforts or ()):
        return None
    lifted = without(body, ["reasoning"]) | {"reasoning_effort": effort}
    return Edit(lifted, Change("settings", "sent reasoning.effort as reasoning_effort"))


class Ollama(Engine):
    name = "ollama"
    base_url = "http://127.0.0.1:11434/v1"
    self_hosted = True
    fingerprint = ("../api/version", "version")
    truncates = True
    loads_when_asked = True
    takes_tokenizer = False
    tool_rules = tools.OLLAMA
    tool_choices = "auto"

    def transforms(self, target: Target) -> Sequence[Transform]:
        own = (lift_effort, _AS_REASONING) if target.api == "chat" else ()
        return (*super().transforms(target), *own, settings.effort)

    def usual_address(self) -> str | None:
        # The same variable tells the server where to listen, so it may be 0.0.0.0 or a port alone.
        if not (host := from_environment("OLLAMA_HOST")):
            return self.base_url
        host = re.sub(r"^(\w+://)?(0\.0\.0\.0|\[::\]|(?=:\d))", r"\g<1>127.0.0.1", host)
        return host if re.search(r"://|:\d+/?$", host) else f"{host}:11434"

    def renderer(self) -> type[Renderer]:
        from cabida.counting.templated.transformers import GgufRenderer

        return GgufRenderer

    async def learn(self, endpoint: Endpoint, model: str | None) -> Facts:
        model = model or (await self.entry(endpoint, None))["id"]
        shown = await endpoint.ask("../api/show", {"model": model})
        info, capabilities = shown.get("model_info") or {}, shown.get("capabilities")
        # Only a loaded model shows its window, and this loads it as a request would.
        embeds = "embedding" in (capabilities or ())
        path = "../api/embed" if embeds else "../api/generate"
        await endpoint.ask(path, {"model": model}, loads=True)
        names = (model.lower(), f"{model.lower()}:latest")
        running = (await endpoint.ask("../api/ps"))["models"]
        loaded: Json = next((model for model in running if model["name"].lower() in names), {})
        return Facts(
            model=model,
            served_window=tokens(loaded.get("context_length")),
            trained_window=tokens(info.get(f"{info.get('general.architecture')}.context_length")),
            tools=capabilities and "tools" in capabilities,
            images=capabilities and "vision" in capabilities,
            embeds=embeds,
            efforts=("none",) if capabilities and "thinking" not in capabilities else None,
            revision=loaded.get("digest"),
        )

    async def count_prompt(self, counting: CountRequest) -> Count:
        """Render through the native route, because only there can truncation be turned off."""
        from cabida.counting.templated.prompts import count_prompt

        endpoint, model = counting.endpoint, counting.model
        chat = approximate_chat(counting.request)
        files, question, said = await _files(counting), _native(chat.body, model), chat.conversation
        reply = await endpoint.ask("../api/chat", question, loads=True)
        prompt = field(reply, str, "_debug_info", "rendered_template")
        count = partial(count_prompt, said, prompt, files, image_tokens=counting.image_tokens)
        return await offload(len(prompt) * _SLOWER, count)

    async def count_total(self, counting: CountRequest) -> None:
        return None

    async def count_inputs(
        self, counting: CountRequest, texts: Sequence[str], window: int | None
    ) -> list[tuple[int, int]]:
        files = replace(await _files(counting), caveat=_UNTRIED)
        sizes = await offload(counting.size * _SLOWER, lambda: list(map(files.input_size, texts)))
        for index, (likely, most) in enumerate(sizes):
            if window and likely <= window < most:
                # Only the native route can refuse an input, and so say whether it fits.
                question = {"model": counting.model, "input": texts[index], "truncate": False}
                with suppress(UpstreamFailed):
                    reply = await counting.endpoint.ask("../api/embed", question, timeout=60)
                    sizes[index] = (field(reply, int, "prompt_eval_count"),) * 2
        return sizes


async def _files(counting: CountRequest) -> ModelFiles:
    served = (counting.endpoint.identity, counting.model, counting.serving)
    return await once(served, partial(_vocabulary, counting.endpoint, counting.model))


async def _vocabulary(endpoint: Endpoint, model: str) -> ModelFiles:
    from cabida.counting.templated.gguf.ollama import as_ollama
    from cabida.counting.templated.gguf.vocabulary import read_vocabulary
    from cabida.tokenizers.loader import release_memory

    shown = await endpoint.ask("../api/show", {"model": model, "verbose": True}, timeout=60)
    info = field(shown, dict, "model_info")
    files = await asyncio.to_thread(lambda: as_ollama(read_vocabulary(info)))
    info.clear()
    release_memory()
    return files if files.caveat else await _check_architecture(endpoint, model, files)


async def _check_architecture(endpoint: Endpoint, model: str, files: ModelFiles) -> ModelFiles:
    """Which tokenizer it runs varies with its release and its settings, and it does not say."""
    from cabida.counting.templated.gguf.margins import unknown_splitting

    ask, options = partial(endpoint.ask, timeout=TRIAL_SECONDS), {"num_predict": 1}
    question = {"model": model, "raw": True, "stream": False, "truncate": False, "options": options}
    with suppress(UpstreamFailed):
        for text in TRIALS:
            reply = await ask("../api/generate", question | {"prompt": text})
            if field(reply, int, "prompt_eval_count") != files.input_size(text)[0]:
                with_margin = files.tokenizer.with_margin(unknown_splitting)
                return replace(files, tokenizer=with_margin, caveat=_DIFFERS)
    return files


def _native(body: Json, model: str) -> Json:
    """A Chat request as Ollama's own Chat route hands it on."""
    from cabida.counting.templated.engine import parse_arguments, texts

    names: dict[object, object] = {}
    messages: list[Json] = []
    for message in body["messages"]:
        role, content, calls = message["role"], message.get("content"), []
        for call in message.get("tool_calls") or ():
            function = call.get("function") or {}
            names[call.get("id")] = function.get("name")
            arguments = parse_arguments(function.get("arguments"))
            function = {**function, "arguments": arguments if isinstance(arguments, dict) else {}}
            calls.append({"id": call.get("id"), "function": function})
        rest = {"thinking": message.get("reasoning"), "tool_calls": calls}
        if role == "tool":
            answered = message.get("tool_call_id")
            rest |= {
                "tool_call_id": answered,
                "tool_name": message.get("name") or names.get(answered),
            }
        # Each text part becomes a message, and the last keeps the rest only beside a call.
        messages += [{"role": role, "content": text} for text in texts(content) or [""]]
        if calls or not isinstance(content, list):
            messages[-1] |= rest
    question: Json = {
        "model": model,
        "messages": messages,
        "tools": body.get("tools"),
        "stream": False,
        "truncate": False,
        "_debug_render_only": True,
        # A release that ignores the flag above would otherwise write a whole answer.
        "options": {"num_predict": 1},
    }
    reasoning = body.get("reasoning")
    effort = (
        reasoning.get("effort") if isinstance(reasoning, dict) else body.get("reasoning_effort")
    )
    if effort:
        question["think"] = effort != "none" and effort
    return question


ENGINE = Ollama()
