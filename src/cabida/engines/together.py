from cabida.engines.generic import USUAL_TRANSFORMS, Engine
from cabida.engines.quirks.reasoning import keep_reasoning


class Together(Engine):
    name = "together"
    base_url = "https://api.together.ai/v1"
    domains = (".together.xyz",)
    key_env = "TOGETHER_API_KEY"
    chat_transforms = (keep_reasoning("reasoning_content", "reasoning"), *USUAL_TRANSFORMS)
    price_lists = ("together",)
    resells = True


ENGINE = Together()
