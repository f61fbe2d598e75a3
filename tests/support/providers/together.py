from tests.support.providers.chat import Chat, cap_of, choice, finish, usage

WINDOW = 262_144


class Together(Chat):
    """Little is known of what it refuses. Kimi's call ids are what others refuse."""

    engine = "together"
    models = ("moonshotai/Kimi-K2.6",)
    reasoning_field = "reasoning"

    def __init__(self):
        super().__init__()
        self.paths["/v1/models"] = [{"id": each, "context_length": WINDOW} for each in self.models]

    def call_id(self, position):
        return f"functions.weather:{position}"

    def check_chat(self, body):
        if cap_of(body) >= WINDOW:
            # Reported.
            raise self.refusal(
                "Input validation error: `inputs` tokens + `max_new_tokens` must be <= "
                f"{WINDOW}. Given: 20 `inputs` tokens and {cap_of(body)} `max_new_tokens`"
            )

    def chunks(self, body, step):
        """The usage comes with the finish."""
        yield from (choice(delta) | {"usage": None} for delta in self.deltas(step))
        yield choice({"content": ""}, finish(step)) | {"usage": usage(step)}
