"""Each suggestion is followed by its words alone, and the request must then be admitted."""

import copy
import json
import random
import re
import threading

import pytest
from ruamel.yaml import YAML

from cabida.counting.hosted.counter import HostedCounter
from cabida.pipeline import trials
from tests.support.console.agent import text_of
from tests.support.gateway import ask, cli, gateway
from tests.support.requests import assistant, sized, smol, system, tool, tool_turn, user, words
from tests.support.upstream import Scripted, completion

PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
WINDOW = 3000
ROUNDS = 4
LINES = [
    lambda r: " ".join(r.choices(["the", "build", "failed", "because", "of", "a", "test"], k=12)),
    lambda r: " ".join(f"{r.getrandbits(32):08x}" for _ in range(3)),
    lambda r: f"def f{r.randrange(99)}(x): return x[{r.randrange(999)}] + 1",
    lambda r: "".join(r.choices("构建失败因为测试没有通过", k=12)),
]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Scripted() as upstream:
        plain = smol(upstream, WINDOW, tokenizer=None, api="chat")
        deployments = {
            "template": smol(upstream, WINDOW, api="chat", tools=True),
            "vocabulary": plain | {"tokenizer": "o200k_base"},
            "estimate": plain,
            "wide": plain | {"served_context_window": 60_000},
        }
        with gateway(tmp_path_factory.mktemp("advice"), deployments=deployments) as running:
            yield running


def invent(r, api):
    """A request that is too long somewhere, and the holder of each of its texts by path."""

    def text(lines):
        kinds = r.sample(LINES, r.choice([1, 2, 4]))
        return "\n".join(r.choice(kinds)(r) for _ in range(lines))

    turns = r.randrange(1, 5)
    large = r.sample(range(2 + 3 * turns), r.choice([1, 1, 2, 3]))
    sizes = [
        r.randrange(300, 600) if n in large else r.randrange(1, 9) for n in range(2 + 3 * turns)
    ]
    texts = iter(map(text, sizes))
    key = "input" if api == "responses" else "messages"
    entries, body = [], {"max_output_tokens" if api == "responses" else "max_tokens": 100}
    if api == "chat":
        entries.append(system(next(texts)))
    else:
        body["system" if api == "messages" else "instructions"] = next(texts)
    for id in (f"c{n}" for n in range(turns)):
        entries.append(user(next(texts)))
        if api == "chat":
            entries += tool_turn({id: next(texts)})
        elif api == "messages":
            result = {"type": "tool_result", "tool_use_id": id, "content": next(texts)}
            call = {"type": "tool_use", "id": id, "name": "read_file", "input": {}}
            entries += [assistant([call]), user([result])]
        else:
            call = {"type": "function_call", "call_id": id, "name": "read_file", "arguments": "{}"}
            entries += [
                call,
                {"type": "function_call_output", "call_id": id, "output": next(texts)},
            ]
        entries.append(assistant(next(texts)))
    return body | {key: [*entries, user(next(texts))]}


def locate(body, path):
    """The object that holds the text at this path, and its key there."""
    if not (found := re.fullmatch(r"(\w+)\[(\d+)\]", path)):
        return body, "system" if "system" in body else "instructions"
    entry = body[found[1]][int(found[2])]
    if isinstance(entry.get("content"), list):
        return entry["content"][0], "content"
    return entry, "output" if "output" in entry else "content"


def follow(body, said, count, r):
    """Do as a suggestion says, cutting lines of our own choosing and no more than we must."""
    body = copy.deepcopy(body)
    for path, size, keep in re.findall(r"\(([\w\[\]]+)\) from (\d+) to (\d+)", said):
        holder, key = locate(body, path)
        lines, goal = holder[key].split("\n"), count(body) - (int(size) - int(keep))
        r.choice([r.shuffle, list.reverse, list.sort, lambda each: each.sort(key=len)])(lines)
        text = "\n".join(lines)
        low, high = 1, len(text)
        while high - low > 4:
            holder[key] = text[: (middle := (low + high) // 2)]
            low, high = (middle, high) if count(body) <= goal else (low, middle)
        holder[key] = text[:low]
    if run := re.search(r"leave out (\w+)\[(\d+)\](?: to \w+\[(\d+)\])? of the history", said):
        del body[run[1]][int(run[2]) : int(run[3] or run[2]) + 1]
    if named := re.search(r"model to '(\w+)'", said):
        body["model"] = named[1]
    if cap := re.search(r"lower max_tokens to (\d+)", said):
        body["max_output_tokens" if "input" in body else "max_tokens"] = int(cap[1])
    return body


@pytest.mark.parametrize("model", ["template", "vocabulary", "estimate"])
@pytest.mark.parametrize("api", PATHS)
def test_every_suggestion_works_as_it_is_worded(served, library, api, model):
    r, kinds = random.Random(f"{api} {model}"), set()
    settings = YAML(typ="safe").load(served.config)["deployments"]
    counter = library(deployments={model: settings[model] | {"served_context_window": 10**6}})

    def count(body):
        return counter.count(body, api=api, offline=True).input_tokens

    for _ in range(ROUNDS):
        body = invent(r, api) | {"model": model}
        reply = served.http.post(PATHS[api], json=body)
        assert reply.status_code == 400
        verdict = reply.json()["error"]["cabida"]
        first = verdict["suggestions"][0]
        assert verdict["remedy"] == first["text"] in reply.json()["error"]["message"]
        assert first["text"].startswith(f"To save {first['tokens']} tokens, ")
        assert first["tokens"] < verdict["input_tokens"]
        for suggestion in (each for each in verdict["suggestions"] if each["kind"] != "fit"):
            kinds.add(suggestion["kind"])
            again = served.http.post(PATHS[api], json=follow(body, suggestion["text"], count, r))
            assert again.status_code == 200, (suggestion["text"], again.text)
    assert {"shorten", "deployment"} <= kinds


def suggested(reply):
    return {each["kind"]: each for each in reply.json()["error"]["cabida"]["suggestions"]}


def test_one_large_result_is_all_that_an_estimate_cuts(served):
    result = "\n".join(f"line {n} of the log says that all is well" for n in range(700))
    messages = [system("Be brief."), user("Look."), *tool_turn({"a": result})]

    error = served.chat({"model": "estimate", "messages": messages}).json()["error"]["cabida"]

    (cut,) = error["suggestions"][0]["shorten"]
    assert (cut["path"], cut["tokens"]) == ("messages[3]", error["largest_item"]["tokens"])
    assert cut["keep"] > 0.7 * error["input_limit"] * error["input_tokens"] / error["upper_bound"]


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_a_calls_own_arguments_can_be_the_thing_to_shorten(served, api):
    arguments = {"text": words(5000)}
    turn = tool_turn({"a": "ok"}, "write")
    turn[0]["tool_calls"][0]["function"]["arguments"] = json.dumps(arguments)
    if api == "messages":
        call = {"type": "tool_use", "id": "a", "name": "write", "input": arguments}
        turn = [
            assistant([call]),
            user([{"type": "tool_result", "tool_use_id": "a", "content": "ok"}]),
        ]
    body = {"model": "vocabulary", "max_tokens": 50, "messages": [user("Write."), *turn]}

    reply = served.http.post(PATHS[api], json=body)

    assert "shorten the assistant message (messages[1])" in suggested(reply)["shorten"]["text"]


def test_the_tools_to_leave_out_are_those_never_called(served):
    tools = [tool("read_file", words(1500)), tool("idle", words(1400)), tool("small")]
    body = {"model": "vocabulary", "messages": [user("Go."), *tool_turn({"a": "ok"})]}

    found = suggested(served.chat(body | {"tools": tools}))["remove_tools"]

    assert found["text"].endswith("stop offering the tool idle.")
    assert served.chat(body | {"tools": [tools[0], tools[2]]}).status_code == 200


def test_changes_are_combined_where_none_is_enough(served):
    history = [each for n in range(40) for each in (user(words(90)), assistant(words(90)))]
    body = {"model": "template", "messages": [*history, user(words(4000))]}

    found = suggested(served.chat(body))["several"]

    assert found["remove"] == ["messages[0]", "messages[79]"]
    assert served.chat(ask(words(found["shorten"][0]["keep"]), model="template")).status_code == 200


def test_a_cut_that_loses_the_reported_usage_allows_for_that(serve, upstream):
    served = serve(deployments={"local": smol(upstream, WINDOW, tokenizer=None)})
    messages = [user("word " * 1200)]
    upstream.will(completion(prompt_tokens=1210))
    assert served.chat({"messages": messages}).status_code == 200
    messages += [assistant("Hello."), user("word " * 2500)]

    error = served.chat({"messages": messages}).json()["error"]["cabida"]

    (cut,) = error["suggestions"][0]["shorten"]
    assert error["method"] == "anchored"
    assert abs(cut["tokens"] - error["components"]["instruction"]) <= 3
    messages[2] = user("word " * (2500 * cut["keep"] // cut["tokens"]))
    assert served.chat({"messages": messages}).status_code == 200


def test_another_deployment_is_named_only_if_it_would_serve_this_key(serve, upstream, monkeypatch):
    deployments = {
        "small": smol(upstream, 500),
        "no_tools": smol(upstream, 3000, tools=False),
        "counts_more": smol(upstream, 1300, tokenizer=None),
        "private": smol(upstream, 9000),
    }
    keys = {"all": {"key_env": "ALL"}, "few": {"key_env": "FEW", "routes": list(deployments)[:3]}}
    for name in keys:
        monkeypatch.setenv(name.upper(), f"{name}-0123456789abcdef")
    served = serve(deployments=deployments, keys=keys)
    body = ask("word " * 1100, model="small", tools=[tool("look")])

    every, few = (served.chat(body, authorization=f"Bearer {n}-0123456789abcdef") for n in keys)

    assert suggested(every)["deployment"]["model"] == "private"
    assert "deployment" not in suggested(few) and "private" not in few.text
    assert upstream.calls == []


def test_every_surface_gives_the_one_list_and_the_ledger_has_no_text(serve, upstream, tmp_path):
    served = serve(deployments={"small": smol(upstream), "wide": smol(upstream, 9000)})
    history = [user("secret " * 600), assistant("secret " * 700), user("Go on.")]
    body = {"model": "small", "messages": history}
    listed = served.chat(body).json()["error"]["cabida"]["suggestions"]
    (tmp_path / "request.json").write_text(json.dumps(body))
    commands = (["count", "request.json"], ["route", "request.json"], ["why"])

    assert [each["kind"] for each in listed] == ["shorten", "remove_turns", "fit", "deployment"]
    for command in commands:
        assert json.loads(cli(*command, "--json", cwd=tmp_path).stdout)["suggestions"] == listed
    pages = [served.http.get(path) for path in ("/", "/requests/last")]
    pages.append(served.http.post("/inspector", data={"body": json.dumps(body)}))
    for shown in (*map(text_of, pages), " ".join(cli("why", cwd=tmp_path).stdout.split())):
        assert all(each["text"] in shown for each in listed)
    assert "secret" not in str(served.records())


def test_trials_are_off_the_loop_and_an_admitted_request_has_none(served, monkeypatch):
    threads, count = [], HostedCounter.count

    def spy(*arguments):
        threads.append(threading.current_thread().name)
        return count(*arguments)

    monkeypatch.setattr(HostedCounter, "count", spy)
    served.chat(ask(model="estimate"))
    assert len(threads) == 1
    served.chat(ask("word " * 3000, model="estimate"))
    assert len(threads) > 2 and all(name.startswith("spare") for name in threads[2:])


def test_nothing_is_suggested_that_there_was_no_room_to_try(served, monkeypatch):
    monkeypatch.setattr(trials, "MAX_BYTES", 100)

    error = served.chat(sized(4000, model="template")).json()["error"]["cabida"]

    assert error["suggestions"] == [] and error["remedy"].startswith("No cut that was tried")
