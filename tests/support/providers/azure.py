from tests.support.providers.openai import OpenAI
from tests.support.providers.strict import nodes


class Azure(OpenAI):
    """It holds none of OpenAI's items, and cannot read what OpenAI encrypted."""

    engine = "azure"

    def check_chat(self, body):
        super().check_chat(body)
        if any(each.get("type") == "file" for each in nodes(body["messages"])):
            # pydantic-ai: its Chat takes no documents.
            raise self.refusal("Invalid Value: 'file'. This model does not support file content.")

    def stream_chat(self, body, step):
        filtered = [{"prompt_index": 0, "content_filter_results": {}}]
        blank = {"id": "", "object": "", "created": 0, "model": "", "choices": []}
        yield blank | {"prompt_filter_results": filtered}
        yield from super().stream_chat(body, step)
