from collections.abc import Sequence

from cabida.core.change import Change
from cabida.core.conversation import Json
from cabida.engines.generic import Engine
from cabida.engines.quirks.calls import rewrite_call_ids
from cabida.engines.quirks.transforms import Target, Transform
from cabida.wire.body_edits import Edit, map_entries, without
from cabida.wire.signatures import DETAIL, RESOLD, UNSIGNED, resold_signature, signature_of

_MAKERS = {"openai": "openai", "anthropic": "anthropic", "google": "gemini"}


def turn_off_compression(body: Json, target: Target) -> Edit | None:
    """It cuts the middle out of a prompt for small models unless told not to."""
    off = {"plugins": [{"id": "context-compression", "enabled": False}]}
    change = Change("settings", "turned context compression off")
    return None if "plugins" in body else Edit(body | off, change)


def signatures(body: Json, target: Target) -> Edit | None:
    """Gemini wants its signatures here too, but in `reasoning_details`."""

    def message(entry: Json) -> Json:
        if not (calls := entry.get("tool_calls")):
            return entry
        returned, call_id = resold_signature(entry), calls[0].get("id")
        if returned and any(map(_is_intact, entry["reasoning_details"])):
            return entry
        given = returned or signature_of(calls[0]) or target.signatures.get(call_id, "")
        data = given.removeprefix(RESOLD) if given.startswith(RESOLD) else UNSIGNED
        return entry | {
            "tool_calls": [without(call, ["extra_content"]) for call in calls],
            "reasoning_details": [DETAIL | {"id": call_id, "data": data}],
        }

    return map_entries(body, message, Change("reasoning", "gave unsigned calls a signature"))


def _is_intact(detail: object) -> bool:
    return isinstance(detail, dict) and DETAIL.items() <= detail.items()


# A signature names its call, so an id is not shortened.
_SIGNING_TRANSFORMS = (rewrite_call_ids(".+"), signatures, turn_off_compression)


class OpenRouter(Engine):
    name = "openrouter"
    base_url = "https://openrouter.ai/api/v1"
    key_env = "OPENROUTER_API_KEY"
    chat_transforms = (rewrite_call_ids(".{1,40}"), turn_off_compression)
    price_lists = ("openrouter",)
    bare_names = r".*/.*"
    resells = True
    adds_tool_paragraph = False

    def transforms(self, target: Target) -> Sequence[Transform]:
        signing = target.api == "chat" and target.profile.signs_calls
        return _SIGNING_TRANSFORMS if signing else super().transforms(target)

    def makers(self, model: str) -> list[tuple[str, str]]:
        vendor, _, bare = model.partition("/")
        return [(_MAKERS[vendor], bare)] if vendor in _MAKERS else super().makers(model)


ENGINE = OpenRouter()
