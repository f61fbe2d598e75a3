from cabida.engines.generic import PLAIN_NAMES, Engine


class DeepSeek(Engine):
    name = "deepseek"
    base_url = "https://api.deepseek.com/v1"
    key_env = "DEEPSEEK_API_KEY"
    structured_output = False
    price_lists = ("deepseek",)
    bare_names = PLAIN_NAMES
    family = "large-vocabulary"


ENGINE = DeepSeek()
