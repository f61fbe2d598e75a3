from typing import TYPE_CHECKING

from cabida.engines.generic import Engine, Facts, tokens
from cabida.engines.quirks import tools
from cabida.engines.quirks.reasoning import name_reasoning

if TYPE_CHECKING:
    from cabida.counting.templated.engine import Renderer
    from cabida.upstream.endpoint import Endpoint


class LmStudio(Engine):
    name = "lmstudio"
    base_url = "http://127.0.0.1:1234/v1"
    self_hosted = True
    fingerprint = ("../api/v1/models", "models")
    truncates = True
    tool_rules = tools.LM_STUDIO
    tool_choices = "required"
    chat_transforms = (name_reasoning("reasoning_content"),)

    def renderer(self) -> "type[Renderer]":
        from cabida.counting.templated.transformers import GgufRenderer

        return GgufRenderer

    async def learn(self, endpoint: "Endpoint", model: str | None) -> Facts:
        for entry in (await endpoint.ask("../api/v1/models"))["models"]:
            if model is None and entry.get("type") != "llm":
                continue  # It lists embedding models too.
            for instance in entry.get("loaded_instances") or ():
                if model in (None, entry.get("key"), instance.get("id")):
                    return Facts(
                        model=instance.get("id") or entry.get("key"),
                        served_window=tokens(instance["config"].get("context_length")),
                        trained_window=tokens(entry.get("max_context_length")),
                        embeds=str(entry.get("type")).startswith("embedding"),
                    )
        return Facts(model=model)


ENGINE = LmStudio()
