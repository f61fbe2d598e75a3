from tests.support.providers import tools
from tests.support.providers.chat import Chat, calls_of, choice, current_turn, finish, usage
from tests.support.providers.gemini import DUMMIES, MISSING
from tests.support.providers.strict import Refusal, pieces

FORMAT = "google-gemini-v1"


class OpenRouter(Chat):
    """It ignores fields that it does not know, and passes on the refusals of the model's maker."""

    engine = "openrouter"
    models = ("google/gemini-3-flash-preview",)
    reasoning_field = "reasoning"

    def refusal(self, message, status=400, **fields):
        metadata = {"raw": message, "provider_name": "Google AI Studio"}
        error = {"message": "Provider returned error", "code": status, "metadata": metadata}
        return Refusal(status, {"error": error})

    def call_id(self, position):
        return f"tool_weather_{self.unique(20)}"

    def schema_error(self, schema):
        # pydantic/pydantic-ai#3617 for references. The other is Gemini's own.
        if any("$ref" in part for part in tools.parts_of(schema)) or tools.lacks_items(schema):
            return "reference to undefined schema, or items: missing field."
        return super().schema_error(schema)

    def check_tools(self, body):
        """Gemini takes more names than most."""
        named = {"tools": [f | {"name": "f"} for f in tools.functions_of(body)], "input": []}
        super().check_tools(named)

    def check_chat(self, body):
        for message in body["messages"]:
            if set(_signatures_in(message)) - {*DUMMIES, *self.signatures}:
                # anomalyco/opencode#4832
                raise self.refusal("Corrupted thought signature.")
        if not all(map(_signatures_in, filter(calls_of, current_turn(body)))):
            # microsoft/agent-framework#2947, RooCodeInc/Roo-Code#10307
            raise self.refusal(
                "Gemini models require OpenRouter reasoning details to be preserved in each "
                f"request. Upstream error: {MISSING}"
            )

    def message(self, step):
        details = [_thought(step.thought), *self._encrypted(step)]
        return super().message(step) | {"refusal": None, "reasoning_details": details}

    def stream_chat(self, body, step):
        yield b": OPENROUTER PROCESSING\n\n"
        yield from super().stream_chat(body, step)

    def chunks(self, body, step):
        """Every delta names the role, the signature follows the calls, and usage always comes."""
        blank = {"role": "assistant", "content": ""}
        deltas = [
            *({"reasoning": t, "reasoning_details": [_thought(t)]} for t in pieces(step.thought)),
            *({"content": each} for each in pieces(step.text)),
            *self.call_deltas(step),
            *({"reasoning_details": [each]} for each in self._encrypted(step)),
        ]
        yield from (choice(blank | delta) for delta in deltas)
        yield choice(blank, finish(step))
        yield choice(blank) | {"usage": usage(step)}

    def _encrypted(self, step):
        return [
            {"type": "reasoning.encrypted", "id": call.id, "format": FORMAT, "index": 0}
            | {"data": self.issue(self.signature(call.id))}
            for call in step.calls[:1]
        ]


def _thought(text):
    return {"type": "reasoning.text", "text": text, "format": FORMAT, "index": 0}


def _signatures_in(message):
    details = message.get("reasoning_details") or ()
    return [each["data"] for each in details if each.get("type") == "reasoning.encrypted"]
