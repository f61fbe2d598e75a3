from cabida.engines.generic import PLAIN_NAMES, Engine


class Anthropic(Engine):
    name = "anthropic"
    base_url = "https://api.anthropic.com/v1"
    key_env = "ANTHROPIC_API_KEY"
    key_header = "x-api-key"
    api = "messages"
    speaks = ("messages",)
    # Only its newer models take a schema, and the older ones refuse the request.
    structured_output = False
    tells_facts = False
    price_lists = ("anthropic",)
    bare_names = PLAIN_NAMES
    family = "claude"


ENGINE = Anthropic()
