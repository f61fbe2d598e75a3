from cabida.engines.generic import PLAIN_NAMES, Engine


class Mistral(Engine):
    name = "mistral"
    telemetry_name = "mistral_ai"
    base_url = "https://api.mistral.ai/v1"
    key_env = "MISTRAL_API_KEY"
    price_lists = ("mistral",)
    bare_names = PLAIN_NAMES


ENGINE = Mistral()
