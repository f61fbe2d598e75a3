import base64

from tests.support.providers import tools
from tests.support.providers.chat import Chat, calls_of, choice, current_turn, usage, written
from tests.support.providers.strict import Refusal, pieces, unknown

# Its endpoint refuses every field that it does not know. These are the ones seen to be refused:
# Routstr/routstr-core#505, MinLL/SkyrimNet-GamePlugin#77.
UNKNOWN_FIELDS = ("store", "frequency_penalty", "reasoning", "top_k")
# The fields of Google's `Schema`.
KEYWORDS = (
    "type format title description nullable enum items maxItems minItems properties required "
    "minProperties maxProperties minimum maximum minLength maxLength pattern example anyOf "
    "propertyOrdering default additionalProperties"
)
SKIP = "skip_thought_signature_validator"
DUMMIES = (SKIP, base64.b64encode(SKIP.encode()).decode())
MISSING = (
    "Function call is missing a thought_signature in functionCall parts. This is required for "
    "tools to work correctly, and missing thought_signature may lead to degraded model performance."
)


class Gemini(Chat):
    """Its OpenAI-compatible endpoint. Of parallel calls, only the first is signed."""

    engine = "gemini"
    models = ("gemini-3-flash-preview",)

    def refusal(self, message, status=400, **fields):
        error = {"code": status, "message": message, "status": "INVALID_ARGUMENT"}
        return Refusal(status, [{"error": error}])

    def call_id(self, position):
        return f"function-call-{int(self.unique(12), 36):019}"

    def check_tools(self, body):
        # These are reported of its own protocol, and assumed of this endpoint.
        if tools.refused_name(body, "[a-zA-Z_][a-zA-Z0-9_.:-]{0,63}"):
            # mixelpixx/KiCAD-MCP-Server#7
            raise self.refusal("Invalid function name. Must start with a letter or an underscore.")
        for part in tools.parts_of(tools.schemas_of(body)):
            if error := self.schema_error(part):
                raise self.refusal(f"Invalid value at 'tools[0].function_declarations': {error}")

    def schema_error(self, part):
        if field := unknown(part, KEYWORDS):
            return f'Unknown name "{field}": Cannot find field.'  # zed-industries/zed#45552
        if not all(isinstance(each, str) for each in (part.get("type", ""), *part.get("enum", ()))):
            return "(TYPE_STRING)"  # anomalyco/opencode#2687
        if set(part.get("required", ())) - set(part.get("properties", ())):
            return "required[0]: property is not defined"  # Reported, as is the next.
        if part.get("type") == "array" and not isinstance(part.get("items"), dict):
            return "items: missing field."
        return None

    def check_chat(self, body):
        if field := next((each for each in UNKNOWN_FIELDS if each in body), None):
            raise self.refusal(
                f'Invalid JSON payload received. Unknown name "{field}": Cannot find field.'
            )
        if body.get("reasoning_effort") not in (None, "none", "minimal", "low", "medium", "high"):
            # LiteLLM's levels.
            raise self.refusal(f"Invalid reasoning_effort: {body['reasoning_effort']}.")
        for message in body["messages"]:
            self._check_message(message)
        for message in filter(calls_of, current_turn(body)):
            if not signature_of(calls_of(message)[0]):
                # earendil-works/pi#3234
                raise self.refusal(MISSING)
        calls = sum(len(calls_of(message)) for message in body["messages"])
        if calls != sum(message["role"] == "tool" for message in body["messages"]):
            # Reported.
            raise self.refusal(
                "Please ensure that the number of function response parts is equal to the number "
                "of function call parts of the function call turn."
            )

    def _check_message(self, message):
        structs = [message.get(key, {}) for key in ("function_call", "audio")]
        if None in structs + [call.get("extra_content", {}) for call in calls_of(message)]:
            # Reported, of messages that the OpenAI SDK has dumped.
            raise self.refusal("Value is not a struct: null")
        for signature in filter(None, map(signature_of, calls_of(message))):
            if signature not in (*DUMMIES, *self.signatures):
                # anomalyco/opencode#4832
                raise self.refusal("Corrupted thought signature.")

    def message(self, step):
        message = {"role": "assistant"} | ({"content": step.text} if step.text else {})
        if calls := [written(call) for call in step.calls]:
            signature = self.issue(self.signature(calls[0]["id"]))
            calls[0]["extra_content"] = {"google": {"thought_signature": signature}}
            message["tool_calls"] = calls
        return message

    def chunks(self, body, step):
        """Calls come whole and with no index, every chunk names the role, and it ends in `stop`."""
        deltas = [{"content": each} for each in pieces(step.text)]
        deltas += [{"tool_calls": [call]} for call in calls_of(self.message(step))]
        counted = {"usage": usage(step)} if body.get("stream_options") else {}
        yield from (choice(delta | {"role": "assistant"}) | counted for delta in deltas)
        yield choice({"role": "assistant"}, "stop") | counted


def signature_of(call):
    return (call.get("extra_content") or {}).get("google", {}).get("thought_signature")
