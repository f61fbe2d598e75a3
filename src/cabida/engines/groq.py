from cabida.engines.generic import Engine


class Groq(Engine):
    name = "groq"
    base_url = "https://api.groq.com/openai/v1"
    key_env = "GROQ_API_KEY"
    cap_field = "max_completion_tokens"
    structured_output = False
    rate_counts_output = True
    price_lists = ("groq",)
    bare_names = r".+"
    resells = True


ENGINE = Groq()
