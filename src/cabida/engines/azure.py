import os

from cabida.engines.openai import OpenAI

_MAKERS = ("openai", "anthropic", "deepseek")


class Azure(OpenAI):
    name = "azure"
    telemetry_name = "azure.ai.openai"
    base_url = None
    domains = (".openai.azure.com", ".cognitiveservices.azure.com")
    key_env = "AZURE_OPENAI_API_KEY"
    key_header = "api-key"
    rate_counts_output = True
    price_lists = ("azure", *_MAKERS)
    bare_names = None

    def address(self) -> str | None:
        resource = os.environ.get("AZURE_OPENAI_ENDPOINT", "").rstrip("/")
        return f"{resource}/openai/v1" if resource else None

    def makers(self, model: str) -> list[tuple[str, str]]:
        return [(maker, model) for maker in _MAKERS]


ENGINE = Azure()
