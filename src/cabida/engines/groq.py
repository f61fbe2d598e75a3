from collections.abc import Mapping

from cabida.core.conversation import Json, OutputFormat, Request
from cabida.engines.generic import USUAL_TRANSFORMS, Engine
from cabida.engines.quirks.calls import rewrite_call_ids
from cabida.engines.quirks.reasoning import keep_reasoning, name_reasoning
from cabida.engines.quirks.roles import drop_echoed_fields
from cabida.engines.quirks.transforms import Target
from cabida.wire.body_edits import Edit

_AS_REASONING = name_reasoning("reasoning")


def return_reasoning(body: Json, target: Target) -> Edit | None:
    return _AS_REASONING(body, target) if target.profile.efforts else None


class Groq(Engine):
    name = "groq"
    base_url = "https://api.groq.com/openai/v1"
    key_env = "GROQ_API_KEY"
    address_variables: Mapping[str, str] = {"GROQ_BASE_URL": "/openai/v1"}
    cap_field = "max_completion_tokens"
    structured_output = False
    rate_counts_output = True
    chat_transforms = (
        rewrite_call_ids(".+"),
        return_reasoning,
        keep_reasoning("reasoning"),
        drop_echoed_fields,
        *USUAL_TRANSFORMS,
    )
    price_lists = ("groq",)
    bare_names = r".+"
    resells = True

    def adapt_structure(
        self, structure: OutputFormat, request: Request, target: Target
    ) -> OutputFormat | None:
        """It takes none beside tools, and unless strict it fails a miss that we could repair."""
        return structure if structure.strict and not request.conversation.tools else None


ENGINE = Groq()
