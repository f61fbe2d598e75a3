from msgspec.structs import replace

from cabida.core.failure import Failure
from cabida.engines.generic import Engine


class XAI(Engine):
    name = "xai"
    telemetry_name = "x_ai"
    base_url = "https://api.x.ai/v1"
    key_env = "XAI_API_KEY"
    speaks = ("chat", "responses")
    overflow = r"length is (?P<input_limit>\d{1,9}) but the request contains (?P<size>\d{1,9})"
    tells_facts = False
    price_lists = ("x-ai",)
    bare_names = r"grok[^/]*"

    def classify(self, failure: Failure) -> Failure:
        # It refuses a wrong key with a 400, which would pass for the caller's mistake.
        if failure.message.startswith("Incorrect API key"):
            return replace(failure, kind="authentication")
        return super().classify(failure)


ENGINE = XAI()
