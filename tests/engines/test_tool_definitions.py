"""Every tool's definition reaches every provider, and its calls come back in the caller's names."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from cabida.engines.quirks import tools as rules
from cabida.wire.aliases import choose_aliases
from tests.support.callers import caller, question
from tests.support.gateway import ask, gateway
from tests.support.providers.roster import MOVING
from tests.support.providers.strict import FORECAST, ROUNDS
from tests.support.providers.tools import functions_of, schemas_of
from tests.support.replies import APIS, PATHS, Said, streamed, whole
from tests.support.tool_lists import (
    OPENAPI,
    PYDANTIC,
    TEXT,
    WRITTEN,
    define,
    define_all,
    holding,
    real_schemas,
)
from tests.support.upstream import Events, completion

ALL_RULES = [value for value in vars(rules).values() if isinstance(value, rules.ToolRules)]
ODD_NAME = "météo/" + "of.a.city." * 13
UNION = {"anyOf": [holding(city={"enum": ["Lima"]}) | {"required": ["city"]}, {"required": ["id"]}]}

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")


@pytest.fixture(scope="module")
def served(running, tmp_path_factory):
    big = {"served_context_window": 500_000}
    deployments = {name: running.deployment(name, **big) for name in MOVING}
    routes = {"checked": {"deployments": ["opus"], "check_tools": True}}
    with gateway(
        tmp_path_factory.mktemp("tools"), deployments=deployments, routes=routes
    ) as opened:
        yield opened


def post(served, api, model, tools, **fields):
    body = question(api, model=model) | {"tools": tools} | fields
    return served.http.post(PATHS[api], json=body)


@pytest.mark.parametrize("name", MOVING)
def test_schemas_from_pydantic_and_openapi_are_taken(served, providers, name, api):
    providers[name].calls_tools = False

    response = post(served, api, name, define_all(api, WRITTEN))

    assert (response.status_code, providers.refusals) == (200, [])
    assert len(functions_of(providers[name].calls[0].body)) == len(WRITTEN)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["astra", "opus", "gemini", "mistral", "openrouter", "xai", "groq"]
)
def test_the_tools_of_mcp_servers_and_zod_are_taken(served, providers, name):
    providers[name].calls_tools, api = False, APIS[len(name) % 3]

    response = post(served, api, name, define_all(api, real_schemas()))

    assert (response.status_code, providers.refusals) == (200, [])
    assert len(functions_of(providers[name].calls[0].body)) == len(real_schemas()) > 100


@pytest.mark.parametrize("name", ["astra", "gpt-chat", "opus", "gemini"])
def test_a_loop_runs_in_the_callers_names(served, providers, name, api, stream):
    client = caller(api, served, stream=stream, model=name, cap=2048)
    offered = {"tools": [define(api, ODD_NAME, holding(city=TEXT))]}

    heard = client.say("Weather?", **offered)
    for _ in ROUNDS:
        heard = client.run_tools(heard, **offered)

    history = json.dumps(client.history, default=lambda part: part.to_dict(), ensure_ascii=False)
    sent = [functions_of(call.body) for call in providers[name].calls]
    assert (heard.text, providers.refusals) == (FORECAST, [])
    assert history.count(ODD_NAME) == 2 * len(ROUNDS)
    assert sent[0][0]["name"] not in history
    assert all(each[0]["name"] == sent[0][0]["name"] for each in sent)


def test_arguments_are_renamed_both_ways(served, providers, api, stream):
    client = caller(api, served, stream=stream, model="haiku", cap=2048)
    schema = holding(**{"filter[city]": TEXT}) | {"required": ["filter[city]"]}
    offered = {"tools": [define(api, "find", schema)]}

    heard = client.say("Weather?", **offered)
    client.history += client._results(dict.fromkeys(heard.calls, "Dry."))
    client.say("And tomorrow?", **offered)

    last = providers["haiku"].calls[-1].body
    assert list(heard.calls.values()) == [{"filter[city]": city} for city in ROUNDS[0]]
    assert schemas_of(last)[0]["required"] == ["filter_city_"]
    assert "filter[city]" not in json.dumps(last)


@pytest.mark.parametrize("name", ["gpt-4.1", "haiku"])
def test_a_choice_names_the_tool_as_its_definition_does(serve, providers, name, api):
    choice = {
        "chat": {"type": "function", "function": {"name": "a.b"}},
        "messages": {"type": "tool", "name": "a.b"},
        "responses": {"type": "function", "name": "a.b"},
    }[api]
    served = serve(deployments={"d": providers.deployment(name)})
    tools = define_all(api, dict.fromkeys(["a.b", "a_b", "a/b"], holding(city=TEXT)))

    response = post(served, api, "d", tools, tool_choice=choice)

    sent = providers[name].calls[0].body
    names = [tool["name"] for tool in functions_of(sent)]
    assert len(set(names)) == 3 and names[1] == "a_b"
    assert sent["tool_choice"].get("function", sent["tool_choice"])["name"] == names[0]
    assert response.text.count('"a.b"') >= 2 and names[0] not in response.text
    assert "renamed the tools a.b, a/b" in response.headers["x-cabida-changes"]


def test_a_namespace_and_the_tools_that_a_response_repeats_are_restored(serve, upstream, stream):
    def answer(seen):
        (space,) = seen.body["tools"]
        said = Said("", ("Lima",))
        reply = streamed("responses", said) if stream else whole("responses", said)
        named = f'"name": "{space["tools"][0]["name"]}", "namespace": "{space["name"]}"'
        text = json.dumps(reply).replace('"name": "weather"', named)
        echo = f'"object": "response", "tools": {json.dumps([space])}'
        text = text.replace('"tools": [], ', "").replace(', "tools": []', "")
        reply = json.loads(text.replace('"object": "response"', echo))
        return Events(reply) if stream else reply

    upstream.default = answer
    served = serve(deployments={"d": {"engine": "openai", "base_url": upstream.url, "model": "m"}})
    member = define("responses", "get.it", holding(city=TEXT))
    space = {"type": "namespace", "name": "my.app", "description": "Mine.", "tools": [member]}

    response = post(served, "responses", "d", [space], stream=stream)

    assert upstream.calls[0].body["tools"][0]["name"] == "my_app"
    assert '"name":"get.it","namespace":"my.app"' in re.sub(r"\s", "", response.text)
    assert "get_it" not in response.text and "my_app" not in response.text


def test_a_call_written_as_text_under_an_alias_is_recovered(serve, upstream):
    upstream.will(completion('<tool_call>{"name": "_1_up", "arguments": {}}</tool_call>'))
    local = {"engine": "vllm", "base_url": upstream.url, "model": "devstral"}
    served = serve(deployments={"d": local | {"served_context_window": 9000}})

    reply = served.chat(ask(tools=[define("chat", "1.up", holding())])).json()

    assert reply["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "1.up"


@pytest.mark.parametrize(("model", "more"), [("checked", {}), ("opus", {"strict": True})])
def test_a_call_is_checked_against_the_callers_own_schema(served, providers, model, more):
    response = post(served, "chat", model, [define("chat", "a.b", UNION, **more)])

    shown = schemas_of(providers["opus"].calls[0].body)[0]
    assert "anyOf" not in shown and 'city="Lima" | id' in shown["description"]
    assert response.status_code == 422 and "a.b" in response.json()["error"]["message"]


def test_a_rejection_names_the_tool_as_the_caller_does(library, upstream):
    small = {"engine": "openai", "base_url": upstream.url, "served_context_window": 2000}
    tools = [define("chat", "small", holding()), define("chat", "a.b", {"title": "word " * 3000})]

    verdict = library(deployments={"d": small | {"model": "m"}}).count(ask(tools=tools))

    assert (verdict.largest_item.name, verdict.largest_item.path) == ("a.b", "tools[1]")


@pytest.mark.parametrize(
    ("name", "api"), [("opus", "messages"), ("gpt-chat", "chat"), ("mistral", "chat")]
)
def test_what_a_provider_takes_is_left_alone(served, providers, name, api):
    providers[name].calls_tools = False
    schema = holding(pet={"$ref": "#/$defs/Cat"}, same={"$ref": "#/properties/pet"})
    taken = define(api, "plain-name", schema | {"$defs": PYDANTIC["pet"]["$defs"]})

    alone = post(served, api, name, [taken])
    post(served, api, name, [taken, define(api, "odd", OPENAPI["GET /pets/{id}"])])

    assert "tool" not in alone.headers.get("x-cabida-changes", "")
    assert [call.body["tools"][0] for call in providers[name].calls] == [taken, taken]


def test_a_list_is_adapted_once(served, providers, monkeypatch):
    tools = define_all("chat", {"once": {"title": "Seen only here"} | UNION})
    post(served, "chat", "opus", tools)
    monkeypatch.delattr(rules, "adapt_schema")

    assert post(served, "chat", "opus", tools).status_code == 200
    first, second = (json.dumps(call.body) for call in providers["opus"].calls)
    assert first == second


@pytest.mark.parametrize("rule", [rules.CLAUDE, rules.GPT, rules.GEMINI, rules.OLLAMA])
@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("pet", {"kind": "dog", "friends": [{"kind": "dog"}]}, {"kind": "cat", "lives": "nine"}),
        ("dog", {"kind": "dog", "friends": []}, {"friends": []}),
        ("2fa.verify", {"code": "1"}, {"user": "u"}),
        ("either", {"slug": "s"}, {"id": 1}),
        ("by_position", {"b": {"x": "y"}}, {"b": {"x": 1}}),
    ],
)
def test_an_adapted_schema_still_says_what_the_tool_takes(rule, name, good, bad):
    validator = Draft202012Validator(rules.adapt_schema(WRITTEN[name], [rule]))

    assert (validator.is_valid(good), validator.is_valid(bad)) == (True, False)


def test_definitions_that_double_at_each_level_grow_only_so_far():
    references = [{"$ref": f"#/$defs/d{n + 1}"} for n in range(40)]
    levels = {f"d{n}": holding(a=below, b=below) for n, below in enumerate(references)}
    schema = holding(a={"$ref": "#/$defs/d0"}) | {"$defs": levels}

    adapted = json.dumps(rules.adapt_schema(schema, [rules.GEMINI]))

    assert "$ref" not in adapted and len(adapted) < 20 * len(json.dumps(schema))


WORDS = """type properties items prefixItems additionalItems anyOf oneOf allOf not $ref $defs $id
enum const required pattern patternProperties description exclusiveMinimum maxLength a"""
KEYWORDS = st.sampled_from(WORDS.split())
LEAVES = st.sampled_from(
    [None, True, False, 3, "array", "null", "(", "#", "#/$defs/a", "#/anyOf/0"]
)
VALUES = st.recursive(
    LEAVES,
    lambda v: st.lists(v, max_size=3) | st.dictionaries(KEYWORDS, v, max_size=4),
    max_leaves=14,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.dictionaries(KEYWORDS, VALUES, max_size=5))
def test_any_json_is_adapted_without_being_changed_in_place(schema):
    before = json.dumps(schema)

    adapted = [rules.adapt_schema(schema, [rule]) for rule in ALL_RULES]

    assert json.dumps(schema) == before and all(isinstance(each, dict) for each in adapted)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.sets(st.text("a._1é", max_size=3) | st.text("a.", min_size=63, max_size=66)))
def test_no_two_names_share_an_alias(names):
    names |= set(choose_aliases(names, [rules.PLAIN_NAME]).values())

    aliases = choose_aliases(names, [rules.PLAIN_NAME])

    sent = {aliases.get(name, name) for name in names}
    assert len(sent) == len(names) and all(re.fullmatch(rules.PLAIN_NAME, name) for name in sent)


@pytest.mark.parametrize(("model", "kept"), [("google.gemma-4-31b", False), ("qwen.qwen3", True)])
def test_one_model_of_a_cloud_may_take_less(library, upstream, monkeypatch, model, kept):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "unused")
    gate = library(
        deployments={"d": {"engine": "bedrock", "base_url": upstream.url, "model": model}}
    )

    gate.run(ask(tools=[define("chat", "t", holding() | {"propertyNames": TEXT})]))

    assert ("propertyNames" in schemas_of(upstream.calls[0].body)[0]) == kept
