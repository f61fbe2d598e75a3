from functools import partial

from cabida.engines.generic import Place, SignIn, from_environment
from cabida.engines.openai import OpenAI
from cabida.upstream.credentials import Token

_MAKERS = ("openai", "anthropic", "deepseek")


def entra(scope: str, *, optional: bool = False) -> SignIn:
    return SignIn(
        fetch=partial(_token, scope),
        library="azure-identity",
        modules=("azure.identity",),
        extra="azure",
        advice="Run `az login` or give this machine an identity",
        optional=optional,
    )


def _token(scope: str) -> Token:
    from azure.identity import DefaultAzureCredential

    # A new one each time, since it would answer from its cache with a token that was refused.
    with DefaultAzureCredential() as credential:
        given = credential.get_token(scope)
    return Token(given.token, given.expires_on)


class Azure(OpenAI):
    name = "azure"
    telemetry_name = "azure.ai.openai"
    base_url = None
    domains = (".openai.azure.com", ".services.ai.azure.com", ".cognitiveservices.azure.com")
    key_env = "AZURE_OPENAI_API_KEY"
    key_header = "api-key"
    rate_counts_output = True
    price_lists = ("azure", *_MAKERS)
    bare_names = None

    def usual_address(self) -> str | None:
        resource = (from_environment("AZURE_OPENAI_ENDPOINT") or "").rstrip("/")
        root = resource.removesuffix("/openai/v1").removesuffix("/openai")
        return f"{root}/openai/v1" if root else None

    def address(self, place: Place) -> str | None:
        return place.base_url and self.completed(place.base_url, "/openai")

    def sign_in(self, place: Place) -> SignIn:
        # A proxy at another host may need no key, and then no library either.
        proxied = not self.is_own(place.base_url or "")
        return entra("https://cognitiveservices.azure.com/.default", optional=proxied)

    def makers(self, model: str) -> list[tuple[str, str]]:
        return [(maker, model) for maker in _MAKERS]


ENGINE = Azure()
