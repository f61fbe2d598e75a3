from msgspec.structs import replace

from cabida.core.conversation import Request
from cabida.engines.generic import Engine

_MAKERS = {"openai": "openai", "anthropic": "anthropic", "google": "gemini"}


class OpenRouter(Engine):
    name = "openrouter"
    base_url = "https://openrouter.ai/api/v1"
    key_env = "OPENROUTER_API_KEY"
    price_lists = ("openrouter",)
    bare_names = r".*/.*"
    resells = True
    adds_tool_paragraph = False

    def makers(self, model: str) -> list[tuple[str, str]]:
        vendor, _, bare = model.partition("/")
        return [(_MAKERS[vendor], bare)] if vendor in _MAKERS else super().makers(model)

    def prepare(self, request: Request) -> Request:
        # It cuts the middle out of a prompt for small models unless told not to.
        whole = {"plugins": [{"id": "context-compression", "enabled": False}]}
        return replace(request, body=whole | request.body)


ENGINE = OpenRouter()
