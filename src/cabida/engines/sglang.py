from cabida.engines.generic import CountRequest, Engine
from cabida.engines.quirks import tools
from cabida.engines.quirks.reasoning import name_reasoning
from cabida.engines.vllm import RENDERED


class SGLang(Engine):
    name = "sglang"
    base_url = "http://127.0.0.1:30000/v1"
    self_hosted = True
    lists_models_as = "sglang"
    tool_rules = tools.VALID
    chat_transforms = (name_reasoning("reasoning_content"),)

    async def count_total(self, counting: CountRequest) -> int | None:
        if counting.request.api != "chat":
            return await super().count_total(counting)
        return await counting.total("/tokenize", RENDERED, "count")


ENGINE = SGLang()
