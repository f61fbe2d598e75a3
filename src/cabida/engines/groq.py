from cabida.core.conversation import Json
from cabida.engines.generic import USUAL_EDITS, Engine
from cabida.engines.habits.calls import call_ids
from cabida.engines.habits.editing import Edited, Target, each_entry, without
from cabida.engines.habits.reasoning import chat_reasoning


def no_echoed_fields(body: Json, target: Target) -> Edited:
    """An SDK's reply has these, and sends them back."""
    echoed = ("refusal", "annotations", "audio")
    return each_entry(body, lambda entry: without(entry, echoed), "left out unknown fields")


class Groq(Engine):
    name = "groq"
    base_url = "https://api.groq.com/openai/v1"
    key_env = "GROQ_API_KEY"
    cap_field = "max_completion_tokens"
    structured_output = False
    rate_counts_output = True
    chat_edits = (call_ids(".+"), chat_reasoning("reasoning"), no_echoed_fields, *USUAL_EDITS)
    price_lists = ("groq",)
    bare_names = r".+"
    resells = True


ENGINE = Groq()
