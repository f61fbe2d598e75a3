from tests.support.providers.chat import Chat

WINDOW = 32_768


class Local(Chat):
    """Qwen 3.5 on vLLM. Its refusals are those that the model's chat template raises."""

    engine = "vllm"
    models = ("Qwen/Qwen3.5-4B",)
    reasoning_field = "reasoning"

    def deployment(self, model, **settings):
        return super().deployment(model, **{"served_context_window": WINDOW} | settings)

    def refusal(self, message, status=400, **fields):
        return super().refusal(message, status, type="BadRequestError", code=status)

    def call_id(self, position):
        return f"chatcmpl-tool-{self.unique(16).encode().hex()}"

    def check_tools(self, body):
        """A template takes any."""

    def check_chat(self, body):
        # vLLM renames `developer` for a template that does not know it.
        roles = [message["role"].replace("developer", "system") for message in body["messages"]]
        if "user" not in roles:
            raise self.refusal("No user query found in messages.")
        if "system" in roles[1:]:
            raise self.refusal("System message must be at the beginning.")
        if set(roles) - {"system", "user", "assistant", "tool"}:
            raise self.refusal("Unexpected message role.")
        for message in body["messages"]:
            parts = message["content"] if isinstance(message.get("content"), list) else ()
            if any(part["type"] not in ("text", "image_url", "video_url") for part in parts):
                raise self.refusal("Unexpected item type in content.")
