from msgspec.structs import replace

from cabida.core.conversation import Json
from cabida.core.errors import Untranslatable
from cabida.core.failure import Failure
from cabida.engines.generic import USUAL_TRANSFORMS, Engine
from cabida.engines.quirks import tools
from cabida.engines.quirks.reasoning import keep_reasoning
from cabida.engines.quirks.settings import leave_out
from cabida.engines.quirks.transforms import Target
from cabida.wire.body_edits import Edit, content_blocks


def refuse_gifs(body: Json, target: Target) -> Edit | None:
    for block in (block for message in body["messages"] for block in content_blocks(message)):
        match block:
            case {"image_url": {"url": str(url)}} if url.startswith("data:image/gif"):
                raise Untranslatable("This provider takes no GIF images.")
    return None


class XAI(Engine):
    name = "xai"
    telemetry_name = "x_ai"
    base_url = "https://api.x.ai/v1"
    key_env = "XAI_API_KEY"
    speaks = ("chat", "responses")
    tool_rules = tools.GROK
    chat_transforms = (
        *(keep_reasoning("reasoning_content"), refuse_gifs, *USUAL_TRANSFORMS),
        # It refuses even a penalty of 0.
        leave_out("presence_penalty", "frequency_penalty"),
    )
    tells_facts = False
    price_lists = ("x-ai",)
    bare_names = r"grok[^/]*"

    def classify(self, failure: Failure) -> Failure:
        # It refuses a wrong key with a 400, which would pass for the caller's mistake.
        if failure.message.startswith("Incorrect API key"):
            return replace(failure, kind="authentication")
        return failure


ENGINE = XAI()
