from tests.support.providers.chat import Chat, calls_of, choice, finish, forces_a_tool, usage
from tests.support.providers.strict import pieces

MOST_OUTPUT = 393_216
ROLES = ("system", "user", "assistant", "tool", "latest_reminder")


class DeepSeek(Chat):
    engine = "deepseek"
    models = ("deepseek-v4-pro",)
    reasoning_field = "reasoning_content"

    def call_id(self, position):
        return f"call_0{position % 2}_{self.unique(24)}"

    def check_chat(self, body):
        # Reported for roles and images, and LiteLLM for tools.
        for n, message in enumerate(body["messages"]):
            self._check_variant(f"messages[{n}].role", message["role"], ROLES)
            for part in message["content"] if isinstance(message.get("content"), list) else ():
                self._check_variant(f"messages[{n}]", part["type"], ["text"])
        for n, tool in enumerate(body.get("tools", ())):
            self._check_variant(f"tools[{n}].type", tool["type"], ["function"])
        if not 1 <= body.get("max_tokens", 1) <= MOST_OUTPUT:
            # Reported. The limit is from LiteLLM's model table.
            raise self.refusal(
                f"Invalid max_tokens value, the valid range of max_tokens is [1, {MOST_OUTPUT}]"
            )
        if body.get("response_format", {}).get("type") == "json_schema":
            # pydantic-ai
            raise self.refusal("This response_format type is unavailable now")
        self.check_pairing(body)
        if body.get("thinking", {}).get("type") == "disabled":
            return
        if forces_a_tool(body):
            # deepseek-ai/DeepSeek-V3#1376
            raise self.refusal("Thinking mode does not support this tool_choice")
        if any(
            each.get("reasoning_content") is None for each in filter(calls_of, body["messages"])
        ):
            # danny-avila/LibreChat#12836
            raise self.refusal(
                "The `reasoning_content` in the thinking mode must be passed back to the API."
            )

    def _check_variant(self, at, given, expected):
        if given not in expected:
            raise self.refusal(
                f"Failed to deserialize the JSON body into the target type: {at}: unknown variant "
                f"`{given}`, expected one of `{'`, `'.join(expected)}`"
            )

    def message(self, step):
        return super().message(step) | {"content": step.text}

    def stream_chat(self, body, step):
        yield b": keep-alive\n\n"
        yield from super().stream_chat(body, step)

    def chunks(self, body, step):
        """Text and reasoning are both in each delta, and the usage comes with the finish."""
        blank = {"content": None, "reasoning_content": None}
        yield choice(blank | {"role": "assistant", "reasoning_content": ""})
        yield from (choice(blank | {"reasoning_content": each}) for each in pieces(step.thought))
        yield from (choice(blank | {"content": each}) for each in pieces(step.text))
        yield from map(choice, self.call_deltas(step))
        yield choice(blank | {"content": ""}, finish(step)) | {"usage": usage(step)}
