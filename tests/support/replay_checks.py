"""Replay one recording, and name each way in which what arrived differs from it."""

import json
from copy import deepcopy
from dataclasses import asdict, replace

import anthropic
import openai

from tests.support.replay_answers import event_in, frames, read_reply, read_stream

UNKNOWN_FIELD = {"field_from_the_future": {"nested": [1, None, "é"]}}
GATEWAYS_FIELDS = {"model", "stream", "stream_options", "max_tokens", "max_completion_tokens"}


def own_request(recording, check_tools=False):
    return recording.request | UNKNOWN_FIELD | {"model": recording.route(check_tools)}


def question(recording, api, check_tools=False):
    """A request in another protocol, which offers the tools that the recording calls."""
    body = {"model": recording.route(check_tools), "stream": recording.streams}
    turns = [{"role": "user", "content": "Hello"}]
    calls = expected_answer(recording).calls if recording.status == 200 else ()
    # Calls are held back only if there is a tool to call.
    names = sorted({call.name for call in calls}) or (["spare"] if check_tools else [])
    schema = {"type": "object"}
    functions = [{"name": name, "parameters": schema} for name in names]
    if api == "chat":
        body |= {"messages": turns}
        body |= {"stream_options": {"include_usage": True}} if recording.streams else {}
        tools = [{"type": "function", "function": function} for function in functions]
    elif api == "messages":
        body |= {"messages": turns, "max_tokens": 1024}
        tools = [{"name": name, "input_schema": schema} for name in names]
    else:
        body |= {"input": turns}
        tools = [{"type": "function", **function} for function in functions]
    return body | {"tools": tools} if tools else body


def replay(replayer, recording, api, check_tools=False, served=None):
    """Fetch the recording as a caller of `api`. The provider gives `served` in its place if set."""
    if api == recording.api:
        body = own_request(recording, check_tools)
        headers = recording.headers
    else:
        body = question(recording, api, check_tools)
        headers = {}
    return replayer.fetch(replace(recording, body=served or recording.body), api, body, headers)


def expected_answer(recording):
    if recording.streams:
        return read_stream(recording.api, recording.body)
    return read_reply(recording.api, recording.reply)


def differences(wanted, got, prefix=""):
    return {
        prefix + name: {"wanted": value, "got": got.get(name)}
        for name, value in wanted.items()
        if got.get(name) != value
    }


def answer_differences(recording, api, fetched):
    """Every difference between a recorded answer and what the caller and the ledger have."""
    if fetched.error:
        return {"error": f"{fetched.error!r} after {fetched.response.text[-400:]}"}
    wanted = expected_answer(recording)
    if api != recording.api and recording.api == "chat" and wanted.stop is None:
        # The answer is whole, and the other protocols have no blank reason for that.
        wanted = replace(wanted, stop="tool call" if wanted.calls else "finished")
    found = {}
    # The same bytes give an SDK what it would have had with no gateway, which may not be all.
    if fetched.response.content != recording.body.encode() or not recording.streams:
        found = differences(asdict(wanted), asdict(read_reply(api, fetched.assembled)))
    if recording.streams:
        streamed = read_stream(api, fetched.response.text)
        found |= differences(asdict(wanted), asdict(streamed), "streamed ")
    found |= differences({"upstream calls": 1}, {"upstream calls": len(fetched.upstream_requests)})
    found |= ledger_differences(recording, api, wanted, fetched.ledger_row)
    if api == recording.api:
        found |= request_differences(recording, fetched) | reply_differences(recording, fetched)
    return found


def ledger_differences(recording, api, answer, row):
    wanted = {
        "status": "answered",
        "api": api,
        "deployment": recording.route(),
        "reported_input": answer.input_tokens,
        "reported_output": answer.output_tokens,
        "reported_cached": answer.cached_tokens,
    }
    usage = recording.reply.get("usage") or {}
    # The totals disbelieve a huge input for a short question, so they need the real request.
    if usage and api == recording.api:
        wanted |= {"total_input": answer.input_tokens, "total_output": answer.output_tokens}
    if runs := usage.get("iterations"):
        # Anthropic sums its runs. The request's own row has the last, which filled the window.
        last = read_reply("messages", recording.reply | {"usage": runs[-1]})
        wanted |= {"reported_input": last.input_tokens, "reported_output": last.output_tokens}
    if "cost" in usage and not usage.get("is_byok"):
        wanted["cost_nanos"] = round(usage["cost"] * 1e9)
    # A figure that the provider left out is null there.
    got = {name: row[name] or 0 for name in wanted}
    return differences(wanted, got, "ledger ")


def request_differences(recording, fetched):
    """A request in the deployment's protocol keeps all but the fields that the gateway owns."""
    headers, sent = fetched.upstream_requests[0]
    wanted = {
        name: value for name, value in own_request(recording).items() if name not in GATEWAYS_FIELDS
    }
    wanted["model"] = recording.request["model"]
    if recording.engine == "mistral":  # It refuses any field that it does not know.
        wanted |= dict.fromkeys(UNKNOWN_FIELD)
    if recording.api == "messages":
        sent = sent | {"messages": _with_repeated_ids(sent["messages"], wanted["messages"])}
    found = differences(wanted, sent, "request ")
    return found | differences(recording.headers, headers, "header ")


def _with_repeated_ids(sent, recorded):
    """Undo the renaming of a call whose id repeats an earlier one, as Anthropic may refuse that."""
    text = json.dumps(sent)
    recorded_ids = _call_ids(recorded)
    for index, (old, new) in enumerate(zip(recorded_ids, _call_ids(sent), strict=False)):
        if old in recorded_ids[:index]:
            text = text.replace(json.dumps(new), json.dumps(old))
    return json.loads(text)


def _call_ids(messages):
    lists = [message["content"] for message in messages if isinstance(message["content"], list)]
    return [block["id"] for blocks in lists for block in blocks if block["type"] == "tool_use"]


def reply_differences(recording, fetched):
    """A reply in the caller's protocol keeps every block, item and field."""
    if not recording.streams:
        wanted = deepcopy(recording.reply)
        if "as strict JSON" in fetched.response.headers.get("x-cabida-changes", ""):
            (choice,) = wanted["choices"]
            del choice["message"]["reasoning"]  # It is null.
            for call in choice["message"]["tool_calls"]:
                call["function"].setdefault("arguments", "{}")
        return differences({"body": wanted}, {"body": fetched.response.json()})
    wanted = frames(recording.body)
    got = frames(fetched.response.text)
    tidied = _without_repeats(wanted) if recording.api == "chat" else {}
    if not tidied and fetched.response.content == recording.body.encode():
        return {}
    for index, (recorded, arrived) in enumerate(zip(wanted, got, strict=False)):
        if event_in(arrived) != tidied[index] if index in tidied else arrived != recorded:
            return {"bytes": {"frame": index, "wanted": recorded, "got": arrived}}
    if tidied and len(wanted) == len(got):
        return {}
    return {"bytes": {"wanted": recording.body[-200:], "got": fetched.response.text[-200:]}}


def _without_repeats(chat_frames):
    """The chunks that must change, by position: OpenAI's SDK would join what they repeat."""
    changed, seen = {}, set()
    for index, chunk in enumerate(map(event_in, chat_frames)):
        delta = chunk["choices"][0]["delta"] if chunk and chunk["choices"] else {}
        role = delta.get("role")
        if role in seen:
            del delta["role"]
            changed[index] = chunk
        calls = [call for call in delta.get("tool_calls") or () if call.get("id")]
        ids = [call["id"] for call in calls]
        for call in calls:
            if call["id"] in seen:
                del call["id"], call["function"]["name"]
                changed[index] = chunk
        seen.update(filter(None, (role, *ids)))
    return changed


def embedding_differences(recording, fetched):
    if fetched.error:
        return {"error": repr(fetched.error)}
    wanted = {"status": "answered", "reported_input": recording.reply["usage"]["total_tokens"]}
    got = {name: fetched.ledger_row[name] or 0 for name in wanted}
    found = differences(wanted, got, "ledger ")
    return found | request_differences(recording, fetched) | reply_differences(recording, fetched)


def error_differences(recording, api, fetched):
    """The provider's refusal must be an error of the caller's protocol, in the provider's words."""
    sdk = anthropic if api == "messages" else openai
    if not isinstance(fetched.error, sdk.APIStatusError):
        return {"error": f"{fetched.error!r} after {fetched.response.text[-400:]}"}
    recorded = json.loads(recording.body)
    words = recorded.get("detail") or recorded["error"]["message"]
    body = fetched.response.json()
    status = recording.status
    if status == 404 or "model_not_found" in recording.body:
        status = 502  # The gateway chose the model, so its absence is not the caller's fault.
    wanted = {
        "status": status,
        "envelope": "error" if api == "messages" else None,
        "has a type": True,
        "quotes the provider": True,
        "ledger status": "failed",
    }
    got = {
        "status": fetched.response.status_code,
        "envelope": body.get("type"),
        "has a type": bool(body["error"]["type"]),
        "quotes the provider": words[:100] in body["error"]["message"],
        "ledger status": fetched.ledger_row["status"],
    }
    return differences(wanted, got)
