from tests.providers.chat import Chat, cap_of, choice, finish, usage

WINDOW = 262_144


class Together(Chat):
    """Little is known of what it refuses. Kimi's call ids are what others refuse."""

    engine = "together"
    models = ("moonshotai/Kimi-K2.6",)
    reasoning_field = "reasoning"

    def call_id(self, position):
        return f"functions.weather:{position}"

    def check_chat(self, body):
        if body.get("reasoning_effort") not in (None, "low", "medium", "high"):
            # together's request type. Our wording.
            raise self.refusal("Input validation error", param="reasoning_effort")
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
