from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from cabida.background import offload
from cabida.core.conversation import Json, Request, has_media
from cabida.core.count import Count
from cabida.core.failure import Failure, UpstreamFailed
from cabida.engines.generic import CountRequest, Engine, Facts, field, tokens
from cabida.engines.quirks import tools
from cabida.engines.quirks.reasoning import name_reasoning
from cabida.wire.translation import approximate_chat

if TYPE_CHECKING:
    from cabida.counting.templated.engine import Renderer
    from cabida.upstream.endpoint import Endpoint

_ENCODER_VOCABULARIES = (3, 4)
"""WordPiece and Unigram, which BERT and its kin use. The server does not say that it embeds."""


class LlamaCpp(Engine):
    name = "llama.cpp"
    base_url = "http://127.0.0.1:8080/v1"
    # Newer builds listen here. The older port is first, so that no deployment changes server.
    other_base_urls = ("http://127.0.0.1:9931/v1",)
    self_hosted = True
    lists_models_as = "llamacpp"
    fingerprint = ("../props", "default_generation_settings")
    # It closes the connection after a stream without saying so.
    stream_headers = {"connection": "close"}  # noqa: RUF012
    progress_fields = {"chat": {"return_progress": True}}  # noqa: RUF012
    renders_as_we_do = True
    tool_rules = tools.LLAMA_CPP
    tool_choices = "required"
    chat_transforms = (name_reasoning("reasoning_content"),)

    def renderer(self) -> type[Renderer]:
        from cabida.counting.templated.llama_cpp.renderer import LlamaCppRenderer

        return LlamaCppRenderer

    async def learn(self, endpoint: Endpoint, model: str | None) -> Facts:
        props = await endpoint.ask("../props")
        if props.get("role") == "router":
            model = model or (await self._find_routed_model(endpoint, None)).get("id")
            props = await _fetch_props(endpoint, model)
        entry: Json = {}
        with suppress(UpstreamFailed):
            entry = await self.entry(endpoint, model)
        special = [name for name in ("bos_token", "eos_token") if name in props]
        return Facts(
            model=entry.get("id") or props.get("model_alias"),
            served_window=tokens(props["default_generation_settings"].get("n_ctx")),
            trained_window=tokens((entry.get("meta") or {}).get("n_ctx_train")),
            template=props.get("chat_template") or None,
            special_tokens=tuple((name, props[name]) for name in special),
            slots=tokens(props.get("total_slots")) or 1,
            images=props.get("modalities", {}).get("vision"),
            embeds=(entry.get("meta") or {}).get("vocab_type") in _ENCODER_VOCABULARIES,
        )

    async def is_unloaded(self, endpoint: Endpoint, model: str | None) -> bool:
        return _status(await self._find_routed_model(endpoint, model)) == "unloaded"

    async def _find_routed_model(self, endpoint: Endpoint, model: str | None) -> Json:
        """A router's entry for a model. Where none is named, one that is loaded is preferred."""
        entries = [
            entry
            for entry in await self.listing(endpoint)
            if model in (None, entry["id"], *(entry.get("aliases") or ()))
        ]
        return min(entries, key=lambda entry: _status(entry) != "loaded", default={})

    async def count_prompt(self, counting: CountRequest) -> Count:
        from cabida.counting.templated.prompts import count_pieces

        chat, ask, named = approximate_chat(counting.request), counting.endpoint.ask, counting.model
        rendered = await ask(
            "../apply-template", _without_media(chat) | {"model": named}, timeout=30
        )
        prompt = field(rendered, str, "prompt")
        question = {"model": named, "content": prompt, "add_special": True, "with_pieces": True}
        listed = field(await ask("../tokenize", question, timeout=30), list, "tokens")

        def count() -> Count:
            pieces = (entry.get("piece", "") if isinstance(entry, dict) else "" for entry in listed)
            sizes = [len(piece.encode() if isinstance(piece, str) else piece) for piece in pieces]
            return count_pieces(
                chat.conversation, prompt, sizes, image_tokens=counting.image_tokens
            )

        return await offload(counting.size, count)

    async def count_inputs(
        self, counting: CountRequest, texts: Sequence[str], window: int | None
    ) -> list[tuple[int, int]]:
        ask, question = counting.endpoint.ask, {"model": counting.model, "add_special": True}
        replies = (await ask("../tokenize", question | {"content": text}) for text in texts)
        return [(size := len(field(reply, list, "tokens")), size) async for reply in replies]


def _status(entry: Json) -> object:
    status = entry.get("status")
    return status.get("value") if isinstance(status, dict) else None


async def _fetch_props(endpoint: Endpoint, model: str | None) -> Json:
    """A router has no window of its own. It loads the model, and passes the question on."""
    message = "the router lists no model"
    try:
        if model:
            return await endpoint.ask("../props", query={"model": model}, loads=True)
    except UpstreamFailed as error:
        if error.failure.kind != "caller":
            raise
        message = error.message
    raise UpstreamFailed(Failure(kind="not_found", message=message))


def _without_media(chat: Request) -> Json:
    """It would fetch and decode an image just to render its placeholder."""
    if not has_media(chat.conversation):
        return chat.body
    messages = [
        message | {"content": [part for part in content if part.get("type") == "text"] or ""}
        if isinstance(content := message.get("content"), list)
        else message
        for message in chat.body["messages"]
    ]
    return chat.body | {"messages": messages}


ENGINE = LlamaCpp()
