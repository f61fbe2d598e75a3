from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from cabida.core.conversation import Json
from cabida.engines.generic import (
    COUNTED_BY_MESSAGES,
    PLAIN_NAMES,
    CountRequest,
    Engine,
    Facts,
    tokens,
)
from cabida.engines.quirks import claude, tools
from cabida.engines.quirks.settings import EFFORTS
from cabida.engines.quirks.transforms import Target, Transform

if TYPE_CHECKING:
    from cabida.upstream.endpoint import Endpoint


class Claude(Engine):
    """Claude through Messages, as a cloud serves it: with no list of models."""

    api = "messages"
    speaks = ("messages",)
    # The profile says which of its models take a schema.
    structured_output = False
    tells_facts = False
    family = "claude"
    tool_rules: tools.ToolRules | None = tools.CLAUDE

    def transforms(self, target: Target) -> Sequence[Transform]:
        return claude.TRANSFORMS if target.api == "messages" else super().transforms(target)

    def counting_route(self) -> tuple[str, Json]:
        """Its path, and the fields that it wants beside the request's."""
        return "/messages/count_tokens", {}

    async def count_total(self, counting: CountRequest) -> int | None:
        if counting.request.api != "messages":
            return None
        path, added = self.counting_route()
        return await counting.total(path, COUNTED_BY_MESSAGES, "input_tokens", **added)

    async def check_key(self, endpoint: Endpoint, model: str) -> bool:
        path, added = self.counting_route()
        question = {"model": model, "messages": [{"role": "user", "content": "Hello"}]}
        await endpoint.ask(path, question | added)
        return True


class Anthropic(Claude):
    name = "anthropic"
    base_url = "https://api.anthropic.com/v1"
    key_env = "ANTHROPIC_API_KEY"
    address_variables: Mapping[str, str] = {
        "ANTHROPIC_BASE_URL": "/v1",
        "ANTHROPIC_API_BASE": "/v1",
    }
    key_header = "x-api-key"
    tells_facts = True
    describes_models = True
    price_lists = ("anthropic",)
    bare_names = PLAIN_NAMES

    async def check_key(self, endpoint: Endpoint, model: str) -> bool:
        await self.listing(endpoint)
        return True

    async def learn(self, endpoint: Endpoint, model: str | None) -> Facts:
        entry = await endpoint.ask(f"/models/{quote(model or '', safe='')}")
        capabilities = entry.get("capabilities") or {}
        effort, efforts = capabilities.get("effort", {}), None
        if (takes_effort := _read_support(effort)) is not None:
            efforts = tuple(e for e in EFFORTS if takes_effort and _read_support(effort.get(e)))
        return Facts(
            # Despite its name this is the context window, which the output shares.
            trained_window=tokens(entry.get("max_input_tokens")),
            max_output_tokens=tokens(entry.get("max_tokens")),
            efforts=efforts,
            schemas=_read_support(capabilities.get("structured_outputs")),
            images=_read_support(capabilities.get("image_input")),
        )


def _read_support(capability: Any) -> bool | None:
    said = capability.get("supported") if isinstance(capability, dict) else None
    return said if isinstance(said, bool) else None


ENGINE = Anthropic()
