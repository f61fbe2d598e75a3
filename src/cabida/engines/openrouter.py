from cabida.core.conversation import Json
from cabida.engines.generic import Engine
from cabida.engines.habits.calls import call_ids
from cabida.engines.habits.editing import Edited, Target

_MAKERS = {"openai": "openai", "anthropic": "anthropic", "google": "gemini"}


def no_compression(body: Json, target: Target) -> Edited:
    """It cuts the middle out of a prompt for small models unless told not to."""
    whole = {"plugins": [{"id": "context-compression", "enabled": False}]}
    return None if "plugins" in body else (body | whole, "turned context compression off")


class OpenRouter(Engine):
    name = "openrouter"
    base_url = "https://openrouter.ai/api/v1"
    key_env = "OPENROUTER_API_KEY"
    chat_edits = (call_ids(".{1,40}"), no_compression)
    price_lists = ("openrouter",)
    bare_names = r".*/.*"
    resells = True
    adds_tool_paragraph = False

    def makers(self, model: str) -> list[tuple[str, str]]:
        vendor, _, bare = model.partition("/")
        return [(_MAKERS[vendor], bare)] if vendor in _MAKERS else super().makers(model)


ENGINE = OpenRouter()
