from tests.support.providers.chat import Chat, images_in, whole_calls
from tests.support.providers.responses import Responses, items_of
from tests.support.providers.strict import Refusal

REFUSED = {
    "stop": "stop",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
}


class XAI(Chat, Responses):
    engine = "xai"
    models = ("grok-4.5",)
    reasoning_field = "reasoning_content"

    def refusal(self, message, status=400, **fields):
        return Refusal(status, {"code": "Client specified an invalid argument", "error": message})

    def call_id(self, position):
        return f"call_{int(self.unique(12), 36) % 10**8:08}"

    def check_chat(self, body):
        self._check_settings(body, body.get("reasoning_effort"))
        if any(each["url"].startswith("data:image/gif") for each in images_in(body["messages"])):
            # pydantic-ai
            raise self.refusal(
                "Downloaded response does not contain a valid JPG, PNG, WebP, or ICO image."
            )

    def check_responses(self, body):
        self._check_settings(body, (body.get("reasoning") or {}).get("effort"))
        for item in items_of(body):
            if item.get("encrypted_content") and not self.is_own_reasoning(item):
                # Reported.
                raise self.refusal(
                    "Could not decrypt the provided encrypted_content. Ensure the value is the "
                    "unmodified encrypted_content from a previous response."
                )

    def _check_settings(self, body, effort):
        for field, name in REFUSED.items():
            if body.get(field) is not None:
                # miaoxworld/NativeTavern#83, where a penalty of 0 is refused too; pydantic-ai
                raise self.refusal(f"Model {body['model']} does not support parameter {name}.")
        if effort not in (None, "low", "medium", "high"):
            # pydantic-ai.
            raise self.refusal(f"This model does not support `reasoning_effort` value `{effort}`.")

    def call_deltas(self, step):
        return ({"tool_calls": [call]} for call in whole_calls(step))
