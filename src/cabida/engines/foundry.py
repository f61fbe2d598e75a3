"""Claude on Microsoft Foundry. `model` is the name of the deployment there."""

from cabida.engines.anthropic import Claude
from cabida.engines.azure import entra
from cabida.engines.generic import Place, SignIn, from_environment

_DOMAIN = ".services.ai.azure.com"


class Foundry(Claude):
    name = "foundry"
    telemetry_name = "azure.ai.inference"
    domains = (_DOMAIN,)
    key_env = "ANTHROPIC_FOUNDRY_API_KEY"
    key_header = "x-api-key"
    refuses_schemas = True
    price_lists = ("anthropic",)

    def usual_address(self) -> str | None:
        if root := from_environment("ANTHROPIC_FOUNDRY_BASE_URL"):
            return f"{root.rstrip('/').removesuffix('/v1')}/v1"
        resource = from_environment("ANTHROPIC_FOUNDRY_RESOURCE")
        return resource and f"https://{resource}{_DOMAIN}"

    def address(self, place: Place) -> str | None:
        return place.base_url and self.completed(place.base_url, "/anthropic")

    def sign_in(self, place: Place) -> SignIn:
        return entra("https://ai.azure.com/.default")

    def makers(self, model: str) -> list[tuple[str, str]]:
        return [("anthropic", model)]


ENGINE = Foundry()
