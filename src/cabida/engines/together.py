from cabida.engines.generic import Engine


class Together(Engine):
    name = "together"
    base_url = "https://api.together.ai/v1"
    domains = (".together.xyz",)
    key_env = "TOGETHER_API_KEY"
    overflow = r"max_new_tokens` must be <= (?P<window>\d{1,9})\. Given: (?P<size>\d{1,9}) `inputs`"
    price_lists = ("together",)
    resells = True


ENGINE = Together()
