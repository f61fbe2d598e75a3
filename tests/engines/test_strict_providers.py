"""The strict providers themselves: every refusal is seen to fire."""

import ast
import re
import traceback
from pathlib import Path

import httpx2
import pytest

from tests.support.needs import ROOT
from tests.support.providers.roster import DEPLOYMENTS
from tests.support.providers.strict import Refusal
from tests.support.replay import load_recordings
from tests.support.replies import PATHS

USER = {"role": "user", "content": "Hi"}
SYSTEM = {"role": "system", "content": "Be brief."}
SAID = {"role": "assistant", "content": "Hello"}
TOOLS = [{"type": "function", "function": {"name": "weather"}}]
GIF = {"type": "image_url", "image_url": {"url": "data:image/gif;base64,AAAA"}}
THINK = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
CLOSED = {"type": "object", "additionalProperties": False}
CALL_ITEM = {"type": "function_call", "call_id": "c", "name": "weather", "arguments": "{}"}
USE = {"type": "tool_use", "id": "t", "name": "weather", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "t", "content": "21°"}


def said(*messages):
    return {"messages": [USER, *messages]}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def loop(id="abcdefghi", call=None, **fields):
    called = {"id": id, "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    asked = {"role": "assistant", "tool_calls": [called | (call or {})], **fields}
    return [asked, {"role": "tool", "tool_call_id": id, "content": "21°"}]


def items(*given):
    return {"input": [USER, *given]}


def strict(schema):
    return {"response_format": {"json_schema": {"strict": True, "schema": schema}}}


def output(schema):
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


def offering(name="weather", **schema):
    return {"tools": [{"name": name, "parameters": {"type": "object", "properties": {}} | schema}]}


FORGED_CALL = {"extra_content": {"google": {"thought_signature": "AAAA"}}}
FORGED_DETAILS = [{"type": "reasoning.encrypted", "data": "AAAA"}]
FORGED_ITEM = {"type": "reasoning", "encrypted_content": "AAAA"}
MARKED = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}
CASES = {
    ("codex", "chat"): [({}, "^404 .*only supported in v1/responses")],
    ("astra", "chat"): [({"tools": TOOLS}, "Function tools with reasoning_effort")],
    ("gpt-chat", "chat"): [
        ({"max_tokens": 50}, "Unsupported parameter: 'max_tokens'"),
        ({"max_completion_tokens": 200_000}, "at most 128000"),
        ({"stream_options": {"include_usage": True}}, "only allowed when 'stream'"),
        ({"top_k": 5}, "Unknown parameter: 'top_k'"),
        ({"reasoning_effort": "minimal"}, "Unsupported value: 'minimal'"),
        ({"reasoning_effort": "low", "temperature": 0}, "Unsupported parameter: 'temperature'"),
        (strict({"type": "object"}), "'additionalProperties' is required"),
        (strict(CLOSED | {"properties": {"a": {}}}), "Missing 'a'"),
        (said(*loop("c" * 41)), "maximum length 40"),
        (said(SAID | {"tool_calls": []}), "empty array"),
        (said(assistant(GIF)), "only allowed for messages with role 'user'"),
        (said(assistant({"type": "thinking"})), "Invalid value: 'thinking'"),
        (said(user({"type": "input_audio"})), "either text or image_url"),
        ({"temperature": -1}, "decimal below minimum"),
        (offering("m" * 70), "Invalid name"),
        (offering(anyOf=[{}]), "at the top level"),
        (offering(properties={"a": {"type": "array"}}), "array schema missing items"),
        (offering(properties={"a": {"pattern": r"\p{L}"}}), "is not a 'regex'"),
        (said(loop()[1]), "must be a response to"),
        (said(loop()[0], USER), "must be followed by tool messages"),
    ],
    ("astra", "responses"): [
        ({"max_output_tokens": 1}, ">= 16"),
        (items(CALL_ITEM), "No tool output found"),
        (items({"type": "function_call_output", "call_id": "c"}), "No tool call found"),
        (items(CALL_ITEM | {"id": "item_1"}), "begins with 'fc'"),
        (items(CALL_ITEM | {"call_id": "c" * 65}), "maximum length 64"),
        (items(CALL_ITEM | {"parsed_arguments": None}), "Unknown parameter"),
        (items(assistant({"type": "input_text"})), "Invalid value: 'input_text'"),
        (items({"type": "reasoning", "content": [{"type": "reasoning_text"}]}), "array too long"),
        (items(FORGED_ITEM), "could not be verified"),
        (items({"type": "reasoning", "id": "rs_1"}), "^404 .*'rs_1' not found"),
    ],
    ("azure", "chat"): [(said(user({"type": "file"})), "does not support file content")],
    ("opus", "messages"): [
        (offering("a.b"), "name: String should match"),
        (offering(anyOf=[{}]), "at the top level"),
        (offering(properties={"a": {"items": [{}]}}), "draft 2020-12"),
        (offering(properties={"a": {"exclusiveMinimum": True}}), "draft 2020-12"),
        (offering(properties={"$top": {}}), "Property keys"),
        ({"stop": "."}, "stop: Extra inputs"),
        ({"max_tokens": None}, "Field required"),
        ({"max_tokens": 128_001}, "128001 > 128000"),
        ({"temperature": 0}, "`temperature` is deprecated"),
        (THINK, "thinking.type.enabled"),
        ({"tool_choice": {"type": "any"}}, "are not supported for this model"),
        (said(SAID), "prefill"),
        ({"output_config": {"effort": "none"}}, "not support effort level 'none'"),
        (output({"type": "integer", "minimum": 0}), "minimum are not supported"),
        (output({"type": "object"}), "explicitly set to false"),
        (output(CLOSED | {"properties": {str(n): {} for n in range(25)}}), "too many optional"),
        (said(user(*[MARKED] * 5)), "Found 5"),
        (said(USER | {"name": "Ana"}), "messages.1.name: Extra inputs"),
        (said(assistant(), USER), "non-empty content"),
        (said(user(MARKED | {"annotations": []})), "annotations: Extra inputs"),
        (said(user({"type": "text", "text": " "})), "non-whitespace"),
        (said(assistant(USE | {"id": "functions.weather:0"}), USER), "should match pattern"),
        (said(user({"type": "image", "source": {"media_type": "image/bmp"}})), "media_type"),
        (said(assistant({"type": "thinking", "thinking": "Hm", "signature": ""}), USER), "Invalid"),
        (said(user(RESULT)), "unexpected `tool_use_id`"),
        (said(assistant(USE), user(MARKED, RESULT)), "immediately after"),
        (said(*[assistant(USE), user(RESULT)] * 2), "must be unique"),
    ],
    ("haiku", "messages"): [
        ({"output_config": {"effort": "low"}}, "does not support the effort"),
        ({"thinking": {"type": "adaptive"}}, "adaptive thinking is not supported"),
        ({"temperature": 0, "top_p": 0.5}, "cannot both"),
        ({"temperature": 1.5}, "range: 0..1"),
        (said(SYSTEM), "role 'system'"),
        ({"thinking": {"type": "enabled", "budget_tokens": 5}}, "equal to 1024"),
        (THINK | {"max_tokens": 1024}, "must be greater than `thinking"),
        (THINK | {"temperature": 0}, "may only be set to 1"),
        (THINK | {"tool_choice": {"type": "any"}}, "forces tool use"),
        (THINK | said(assistant(USE), user(RESULT)), "must start with a thinking block"),
    ],
    ("gemini", "chat"): [
        (offering("1st"), "Invalid function name"),
        (offering(properties={"a": {"const": 1}}), "Unknown name ..const"),
        ({"store": False}, "Cannot find field"),
        ({"reasoning_effort": "xhigh"}, "Invalid reasoning_effort"),
        (said(*loop()), "missing a thought_signature"),
        (said(*loop(call=FORGED_CALL)), "Corrupted"),
        (said(SAID | {"function_call": None}, USER), "not a struct"),
        (said(loop()[0], USER), "number of function response parts"),
    ],
    ("deepseek", "chat"): [
        (said(SYSTEM | {"role": "developer"}), "unknown variant `developer`"),
        (said(user(GIF)), "unknown variant `image_url`"),
        ({"max_tokens": 400_000}, "valid range"),
        ({"response_format": {"type": "json_schema"}}, "unavailable now"),
        ({"tool_choice": "required"}, "does not support this tool_choice"),
        (said(*loop()), "must be passed back"),
    ],
    ("mistral", "chat"): [
        ({"store": False}, "^422 .*extra_forbidden"),
        ({"reasoning_effort": "low"}, "not supported for this model"),
        (said(SYSTEM | {"role": "developer"}), "^422 .*union_tag_invalid"),
        (said(*loop(reasoning_content="Hm")), "^422 .*reasoning_content"),
        (said(*loop(call=FORGED_CALL)), "^422 .*extra_content"),
        (said(*loop("call_1")), "with a length of 9"),
        (said(assistant(), USER), "either content or tool_calls"),
        (said(*loop(), USER), "Unexpected role 'user' after role 'tool'"),
        (said(SAID, SYSTEM, USER), "Unexpected role 'system' after role 'assistant'"),
        (said(SAID), "Expected last role"),
        (said(loop()[0], USER), "Not the same number"),
    ],
    ("groq", "chat"): [
        ({"reasoning": {}}, "property 'reasoning' is unsupported"),
        (said(*loop(reasoning_content="Hm")), "property 'reasoning_content' is unsupported"),
        (said(user(GIF)), "must be a string"),
        ({"reasoning_effort": "none"}, "must be one of"),
        ({"n": 2}, "at most 1"),
        ({"max_tokens": 70_000}, "less than or equal to"),
    ],
    ("openrouter", "chat"): [
        (said(*loop()), "reasoning details to be preserved"),
        (said(*loop(reasoning_details=FORGED_DETAILS)), "Corrupted"),
    ],
    ("xai", "chat"): [
        ({"presence_penalty": 0}, "presencePenalty"),
        ({"reasoning_effort": "none"}, "value `none`"),
        (said(user(GIF)), "valid JPG"),
    ],
    ("xai", "responses"): [(items(FORGED_ITEM), "Could not decrypt")],
    ("together", "chat"): [
        ({"max_tokens": 300_000}, "max_new_tokens"),
    ],
    ("local", "chat"): [
        ({"messages": [SYSTEM]}, "No user query"),
        (said(SYSTEM), "must be at the beginning"),
        (said(SYSTEM | {"role": "function"}), "Unexpected message role"),
        (said(assistant({"type": "thinking"})), "Unexpected item type"),
    ],
}


def request(name, api, fields):
    body = {"model": DEPLOYMENTS[name][1]} | (items() if api == "responses" else said())
    body |= ({"max_tokens": 2048} if api == "messages" else {}) | fields
    return {key: value for key, value in body.items() if value is not None}


def post(providers, name, api, fields):
    url = providers[name].url.removesuffix("/v1") + PATHS[api]
    return httpx2.post(url, json=request(name, api, fields), trust_env=False)


def cases_with_history(providers):
    """Refusals of what the provider itself said earlier."""
    thought = post(providers, "opus", "messages", {}).json()["content"]
    changed = said(assistant(*thought), USER) | {"system": "Be long."}
    yield "opus", "messages", changed, "bound to a different conversation"
    thought, message = post(providers, "astra", "responses", {}).json()["output"]
    yield "astra", "responses", items(thought, USER), "without its required following item"
    yield "astra", "responses", items(message), "without its required 'reasoning' item"


def test_every_refusal_fires(providers):
    cases = [(*target, *case) for target, listed in CASES.items() for case in listed]
    fired = set()

    for name, api, fields, words in [*cases, *cases_with_history(providers)]:
        with pytest.raises(Refusal, match=words) as caught:
            providers[name].check(api, request(name, api, fields))
        raised_at = traceback.extract_tb(caught.tb)[-1]
        fired.add((Path(raised_at.filename).name, raised_at.lineno))

    assert fired == {
        (path.name, node.lineno)
        for path in (ROOT / "tests/support/providers").glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Raise)
    }


def test_a_refusal_is_sent_in_the_providers_own_form_and_remembered(providers):
    mistral = post(providers, "mistral", "chat", {"store": False})
    gemini = post(providers, "gemini", "chat", {"store": False})

    assert (mistral.status_code, mistral.json()["object"]) == (422, "error")
    assert (gemini.status_code, gemini.json()[0]["error"]["status"]) == (400, "INVALID_ARGUMENT")
    assert len(providers.refusals) == 2


@pytest.mark.recordings
@pytest.mark.parametrize(
    ("words", "name", "api", "fields"),
    [
        ("decimal below", "gpt-4.1", "responses", {"temperature": -1}),
        ("Content blocks", "gpt-chat", "chat", said(SAID, USER, user({"type": "input_audio"}))),
        ("effort level", "opus", "messages", {"output_config": {"effort": "minimal"}}),
        ("following item", "astra", "responses", None),
    ],
)
def test_a_recorded_refusal_is_worded_as_it_was(providers, words, name, api, fields):
    def outline(error):
        return error | {"message": re.sub("'.*?'|levels: .*", "", error["message"])}

    recorded = next(r for r in load_recordings() if r.status == 400 and words in r.body)
    fields = fields or items(post(providers, name, api, {}).json()["output"][0], USER)

    refusal = post(providers, name, api, fields).json()

    assert outline(refusal["error"]) == outline(recorded.reply["error"])
