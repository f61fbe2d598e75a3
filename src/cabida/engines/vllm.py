from collections.abc import Sequence
from typing import TYPE_CHECKING

from cabida.core.conversation import Json, Request
from cabida.engines.generic import CountRequest, Engine, field
from cabida.engines.quirks.reasoning import name_reasoning

if TYPE_CHECKING:
    from cabida.counting.templated.engine import Renderer

RENDERED = (
    *("messages", "tools", "chat_template", "chat_template_kwargs"),
    *("add_generation_prompt", "continue_final_message"),
)


class Vllm(Engine):
    name = "vllm"
    base_url = "http://127.0.0.1:8000/v1"
    self_hosted = True
    lists_models_as = "vllm"
    renders_as_we_do = True
    # Older releases read only the first, and newer ones only the second.
    chat_transforms = (name_reasoning("reasoning_content", "reasoning"),)

    def renderer(self) -> "type[Renderer]":
        from cabida.counting.templated.vllm import VllmRenderer

        return VllmRenderer

    async def count_total(self, counting: CountRequest) -> int | None:
        if counting.request.api != "chat":
            return await super().count_total(counting)
        arguments = _template_arguments(counting.request.body)
        added = {"chat_template_kwargs": arguments} if arguments else {}
        return await counting.total("../tokenize", RENDERED, "count", **added)

    async def count_inputs(
        self, counting: CountRequest, texts: Sequence[str], window: int | None
    ) -> list[tuple[int, int]]:
        ask, question = counting.endpoint.ask, {"model": counting.model}
        replies = (await ask("../tokenize", question | {"prompt": text}) for text in texts)
        return [(size := field(reply, int, "count"), size) async for reply in replies]

    def total_falls_short(self, request: Request) -> bool:
        # Its counting route leaves out these, and reasoning, which its chat route renders with.
        body, messages = request.body, request.body.get("messages", ())
        if body.get("tool_choice") not in (None, "auto"):
            return True
        if body.get("response_format") not in (None, {"type": "text"}):
            return True
        return any(
            message.get("reasoning_content") or message.get("reasoning") for message in messages
        )


def _template_arguments(body: Json) -> Json:
    """Its chat route hands these fields to the template, and its counting route lacks them."""
    stated = body.get("chat_template_kwargs")
    arguments = dict(stated) if isinstance(stated, dict) else {}
    for name in ("documents", "reasoning_effort"):
        if body.get(name) is not None:
            arguments[name] = body[name]
    if (effort := body.get("reasoning_effort")) is not None:
        arguments.setdefault("enable_thinking", effort != "none")
    return arguments


ENGINE = Vllm()
