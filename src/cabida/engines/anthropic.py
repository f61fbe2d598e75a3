from collections.abc import Sequence

from cabida.engines.generic import PLAIN_NAMES, Engine
from cabida.engines.habits import claude
from cabida.engines.habits.editing import Edit, Target


class Anthropic(Engine):
    name = "anthropic"
    base_url = "https://api.anthropic.com/v1"
    key_env = "ANTHROPIC_API_KEY"
    key_header = "x-api-key"
    api = "messages"
    speaks = ("messages",)
    # The profile says which of its models take a schema.
    structured_output = False
    tells_facts = False
    price_lists = ("anthropic",)
    bare_names = PLAIN_NAMES
    family = "claude"

    def edits(self, target: Target) -> Sequence[Edit]:
        return claude.EDITS if target.api == "messages" else super().edits(target)


ENGINE = Anthropic()
