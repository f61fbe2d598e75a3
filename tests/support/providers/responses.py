"""The Responses form, for the providers that speak it."""

from tests.support.providers.strict import OUTPUT_TOKENS, Strict, pieces


class Responses(Strict):
    def __init__(self):
        super().__init__()
        self.stored = set()
        self.reasoning_before = {}
        """By an item's id, the reasoning that led to it."""

    def reasons(self, body):
        return True

    def is_own_reasoning(self, item):
        return item["encrypted_content"] == self._encrypted(item["encrypted_content"][6:22])

    def whole_responses(self, body, step):
        output = [self._reasoning(body, step)] if self.reasons(body) else []
        if step.text:
            text = {"type": "output_text", "text": step.text, "annotations": [], "logprobs": []}
            message = {"type": "message", "role": "assistant", "content": [text]}
            output.append(message | {"id": f"msg_{self.unique(50)}", "status": "completed"})
        output += [
            {"type": "function_call", "id": f"fc_{self.unique(50)}", "call_id": call.id}
            | {"name": call.name, "arguments": call.arguments, "status": "completed"}
            for call in step.calls
        ]
        if body.get("store") is not False:
            self.stored |= {item["id"] for item in output}
            if self.reasons(body):
                self.reasoning_before[output[1]["id"]] = output[0]["id"]
        return {
            "id": f"resp_{self.unique(50)}",
            "object": "response",
            "created_at": 1,
            "model": body["model"],
            "status": "completed",
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": step.input_tokens,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens": OUTPUT_TOKENS,
                "output_tokens_details": {"reasoning_tokens": 8},
                "total_tokens": step.input_tokens + OUTPUT_TOKENS,
            },
        }

    def stream_responses(self, body, step):
        reply = self.whole_responses(body, step)
        begun = {"response": reply | {"status": "in_progress", "output": [], "usage": None}}
        events = [("created", begun), ("in_progress", begun)]
        for index, item in enumerate(reply["output"]):
            events += [(name, {"output_index": index} | each) for name, each in _events(item)]
        events.append(("completed", {"response": reply}))
        for number, (name, fields) in enumerate(events):
            yield {"type": f"response.{name}", "sequence_number": number, **fields}

    def _reasoning(self, body, step):
        item = {"type": "reasoning", "id": f"rs_{self.unique(50)}", "summary": []}
        if (body.get("reasoning") or {}).get("summary"):
            item["summary"] = [{"type": "summary_text", "text": step.thought}]
        if "reasoning.encrypted_content" in (body.get("include") or ()):
            item["encrypted_content"] = self._encrypted(self.unique(16))
        return item

    def _encrypted(self, nonce):
        return f"gAAAAA{nonce}{self.signature(nonce)}"


def items_of(body):
    return body["input"] if isinstance(body["input"], list) else []


def _events(item):
    at = {"item_id": item["id"]}
    if item["type"] == "function_call":
        yield "output_item.added", {"item": item | {"arguments": "", "status": "in_progress"}}
        for each in pieces(item["arguments"]):
            yield "function_call_arguments.delta", at | {"delta": each}
        yield "function_call_arguments.done", at | {"arguments": item["arguments"]}
    elif item["type"] == "message":
        yield "output_item.added", {"item": item | {"content": [], "status": "in_progress"}}
        at |= {"content_index": 0, "logprobs": []}
        yield from _part_events("content_part", "output_text", at, item["content"][0])
    else:
        yield "output_item.added", {"item": item | {"summary": []}}
        at |= {"summary_index": 0}
        for part in item["summary"]:
            yield from _part_events("reasoning_summary_part", "reasoning_summary_text", at, part)
    yield "output_item.done", {"item": item}


def _part_events(part_name, text_name, at, part):
    yield f"{part_name}.added", at | {"part": part | {"text": ""}}
    yield from ((f"{text_name}.delta", at | {"delta": each}) for each in pieces(part["text"]))
    yield f"{text_name}.done", at | {"text": part["text"]}
    yield f"{part_name}.done", at | {"part": part}
