from cabida.engines.generic import PLAIN_NAMES, Counting, Engine

# The counting route refuses fields that do not shape the prompt.
_COUNTED = (
    *("input", "instructions", "tools", "tool_choice", "parallel_tool_calls"),
    *("text", "reasoning", "previous_response_id", "conversation"),
)


class OpenAI(Engine):
    name = "openai"
    base_url: str | None = "https://api.openai.com/v1"
    key_env = "OPENAI_API_KEY"
    speaks = ("chat", "responses")
    cap_field = "max_completion_tokens"
    takes_late_system = True
    tells_facts = False
    price_lists: tuple[str, ...] = ("openai",)
    bare_names: str | None = PLAIN_NAMES

    async def count_total(self, counting: Counting) -> int | None:
        if counting.request.api != "responses":
            return await super().count_total(counting)
        return await counting.total("/responses/input_tokens", _COUNTED, "input_tokens")


ENGINE = OpenAI()
