from cabida.core.conversation import Json
from cabida.core.errors import Untranslatable
from cabida.engines.generic import PLAIN_NAMES, USUAL_TRANSFORMS, Engine
from cabida.engines.quirks.calls import rewrite_call_ids
from cabida.engines.quirks.reasoning import keep_reasoning, name_reasoning
from cabida.engines.quirks.transforms import Target
from cabida.wire.body_edits import Edit


def refuse_schema(body: Json, target: Target) -> Edit | None:
    if (body.get("response_format") or {}).get("type") == "json_schema":
        raise Untranslatable("This provider cannot be held to a JSON Schema.")
    return None


class DeepSeek(Engine):
    name = "deepseek"
    base_url = "https://api.deepseek.com/v1"
    key_env = "DEEPSEEK_API_KEY"
    structured_output = False
    chat_transforms = (
        rewrite_call_ids(".+"),
        keep_reasoning("reasoning_content"),
        name_reasoning("reasoning_content"),
        *USUAL_TRANSFORMS,
        refuse_schema,
    )
    price_lists = ("deepseek",)
    bare_names = PLAIN_NAMES
    family = "large-vocabulary"


ENGINE = DeepSeek()
