import json
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cabida.core.count import COMPONENTS
from cabida.core.errors import LimitExceeded
from cabida.counting.hosted.names import encoding_name
from tests.support.counting.counters import hosted_counter, tokenizer

MODELS = ["gpt-3.5-turbo", "gpt-4o", "gpt-5", "claude-sonnet-4-5", "gemini-2.5-pro", "mystery"]
ESSAY = "the quick brown fox jumps over a very lazy dog " * 200


def tool(parameters=None, description=None, name="look_up"):
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def takes(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("gpt-4o-2024-08-06", "o200k_base"),
        ("openai/gpt-4.1-mini", "o200k_base"),
        ("ft:gpt-4o-mini-2024-07-18:acme::x1", "o200k_base"),
        ("o3-mini", "o200k_base"),
        ("gpt-6.1-sol", "o200k_base"),
        ("gpt-4-0613", "cl100k_base"),
        ("gpt-35-turbo", "cl100k_base"),
        ("openai/gpt-oss-120b", None),
        ("openai-community/gpt-2", None),
        ("olmo-2", None),
        ("alpaca-gpt-4-13b", None),
        ("claude-sonnet-4-5", None),
    ],
)
def test_a_model_name_gives_its_vocabulary(model, name):
    assert encoding_name(model) == name


def test_plain_chat_follows_openais_published_framing(count):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "name": "ana", "content": "hello world"},
    ]

    counted = count("gpt-4o", messages)

    assert counted.total == 3 + (4 + 3) + (4 + 2 + 2)
    assert counted.upper_bound == counted.total + 2
    assert counted.messages == (3, 2)
    assert (counted.method, counted.exact, counted.warnings) == ("tiktoken", False, ())


def test_a_long_plain_chat_keeps_its_tight_bound(count):
    counted = count("gpt-5", [{"role": r, "content": ESSAY} for r in ["user", "assistant"] * 25])

    assert counted.total > 100_000
    assert counted.upper_bound - counted.total == 3


@pytest.mark.parametrize("model", MODELS)
def test_a_long_tool_description_is_the_largest_component(count, model):
    counted = count(model, "hi", tools=[tool(description=ESSAY)])

    assert max(counted.components, key=counted.components.get) == "tools"
    assert counted.tools[0] > 1_800


@pytest.mark.parametrize("model", MODELS[1:])
@pytest.mark.parametrize(
    "schema",
    [
        takes(a=takes(b={"type": "string", "description": ESSAY})),
        takes(a={"anyOf": [{"type": "null"}, {"type": "string", "description": ESSAY}]}),
        takes(a={"type": "array", "items": {"type": "string", "description": ESSAY}}),
        {**takes(a={"$ref": "#/$defs/A"}), "$defs": {"A": {"description": ESSAY}}},
    ],
    ids=["nested", "anyOf", "items", "$ref"],
)
def test_a_description_deep_in_a_schema_is_counted(count, model, schema):
    assert count(model, "hi", tools=[tool(schema)]).tools[0] > 1_800


@pytest.mark.parametrize(
    "schema",
    [
        takes(a={"type": "string", "pattern": ESSAY}),
        takes(a={"$ref": "#/nowhere", "properties": {"b": {"description": ESSAY}}}),
        {**takes(a={"not": {"$ref": "#/$defs/A"}}), "$defs": {"A": {"description": ESSAY}}},
    ],
)
def test_what_openai_may_not_show_still_raises_the_bound(count, schema):
    counted = count("gpt-4o", "hi", tools=[tool(schema)])

    assert counted.total < 100
    assert counted.upper_bound > 2_000


@pytest.mark.parametrize("model", ["gpt-4o", "gemini-2.5-pro"])
@pytest.mark.parametrize(("levels", "uses"), [(1, 1), (40, 2), (3_000, 1)])
def test_recursive_and_exponential_references_are_bounded(count, model, levels, uses):
    definitions = {
        f"D{n}": takes(**{f"p{u}": {"$ref": f"#/$defs/D{(n + 1) % levels}"} for u in range(uses)})
        for n in range(levels)
    }
    schema = {"$ref": "#/$defs/D0", "$defs": definitions}

    counted = count(model, "hi", tools=[tool(schema)])

    assert levels * 10 < counted.upper_bound < 32 * len(json.dumps(schema))


@pytest.mark.parametrize(
    ("model", "choice", "prompt"),
    [
        ("claude-sonnet-4-5", "auto", 496),
        ("claude-sonnet-4-5", "required", 588),
        ("anthropic/claude-opus-4.7", "auto", 675),
        ("gpt-5", "auto", 80),
    ],
)
def test_hidden_tool_prompts_count_as_tools(count, model, choice, prompt):
    counted = count(model, "hi", tools=[tool()], tool_choice=choice)

    assert prompt <= counted.components["tools"] - counted.tools[0] <= prompt + 20


def test_a_schema_nested_without_end_is_refused_clearly(count):
    schema = {}
    for _ in range(3_000):
        schema = takes(a=schema)

    with pytest.raises(LimitExceeded, match="nested"):
        count("gpt-4o", "hi", tools=[tool(schema)])


def test_an_output_schema_is_counted(count):
    schema = {"name": "answer", "schema": takes(a={"type": "string", "description": ESSAY})}

    counted = count("gpt-4o", "hi", response_format={"type": "json_schema", "json_schema": schema})

    assert counted.components["tools"] > 2_000


def test_special_token_text_is_plain_text(count, vocabulary):
    text = "Explain <|endoftext|> to me"

    assert count("gpt-4o", text).messages == (len(vocabulary("o200k_base").encode_ordinary(text)),)


def test_openai_without_a_vocabulary_is_a_labelled_estimate(count):
    counted = count(hosted_counter("gpt-4o", None), ESSAY)

    assert counted.method == "estimate"
    assert counted.upper_bound >= count("gpt-4o", ESSAY).total
    assert "pip install 'cabida[offline]'" in counted.warnings[0]


def test_a_stated_vocabulary_brings_openais_framing(count):
    stated = hosted_counter("mystery", tokenizer("o200k_base"))

    assert count(stated, ESSAY) == count("gpt-4o", ESSAY)


@pytest.mark.parametrize(
    ("model", "counted_as"), [("mystery", "claude"), ("gemini-2.5-pro", "gemini-2.5-pro")]
)
def test_a_family_is_assumed_only_for_a_name_that_says_nothing(count, model, counted_as):
    assuming = hosted_counter(model, None, family="claude")
    named = hosted_counter(counted_as, None)

    assert count(assuming, ESSAY, tools=[tool()]) == count(named, ESSAY, tools=[tool()])


def test_a_large_vocabulary_tightens_an_unknown_models_bound(count):
    large = hosted_counter("mystery", None, family="large-vocabulary")

    assert count(large, "東京" * 500).upper_bound < count("mystery", "東京" * 500).upper_bound


def test_a_reseller_may_leave_out_the_tool_paragraph(count, counter):
    direct = count("gpt-5", "hi", tools=[tool()])

    resold = count(counter("gpt-5", adds_tool_paragraph=False), "hi", tools=[tool()])

    assert (resold.total, resold.upper_bound) == (direct.total - 82, direct.upper_bound)


def test_held_history_is_not_guessed_at(count):
    counted = count("gpt-4o", "hi", "responses", previous_response_id="resp_1")

    assert counted.total == count("gpt-4o", "hi", "responses").total


@pytest.mark.parametrize(
    ("model", "setting", "added"),
    [
        ("claude-opus-4-6", {"thinking": {"type": "adaptive"}}, 17),
        ("claude-opus-5", {"thinking": {"type": "adaptive"}}, 0),
        ("claude-opus-4-7", {"output_config": {"task_budget": {"type": "tokens", "total": 9}}}, 35),
    ],
)
def test_claudes_settings_add_hidden_tokens(count, model, setting, added):
    plain, with_it = (count(model, "hi", "messages", **more).total for more in ({}, setting))

    assert with_it - plain == added


def test_earlier_thinking_costs_only_where_the_model_keeps_it(count):
    thought = {"type": "thinking", "thinking": ESSAY, "signature": "c2ln"}
    turns = [
        {"role": "user", "content": "hi"},
        {"role": "assistant", "content": [thought, {"type": "text", "text": "hello"}]},
        {"role": "user", "content": "more"},
    ]

    assert count("claude-sonnet-4-5", turns, "messages").upper_bound < 50
    assert count("claude-sonnet-4-6", turns, "messages").total > 1_800


def test_an_inline_text_file_is_counted_as_text(count):
    file = {"file_data": f"data:text/plain;base64,{b64encode(ESSAY.encode()).decode()}"}

    counted = count("gpt-4o", [{"role": "user", "content": [{"type": "file", "file": file}]}])

    assert counted.messages == count("gpt-4o", ESSAY).messages


def test_a_built_in_tool_takes_an_allowance(count):
    counted = count("gpt-5", "hi", "responses", tools=[{"type": "web_search"}])

    assert (counted.method, counted.tools[0] // 100) == ("estimate", 7)
    assert "built-in tool" in counted.warnings[0]


texts = st.text(max_size=40)
keywords = st.sampled_from(
    ["type", "properties", "items", "anyOf", "$ref", "enum", "required", "description", "default"]
)
schemas = st.dictionaries(
    keywords,
    st.recursive(
        st.none() | st.integers(0, 9) | st.sampled_from(["object", "array", "#/properties", "é"]),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keywords, inner, max_size=4),
        max_leaves=12,
    ),
)


@st.composite
def turns(draw):
    role, text = draw(st.sampled_from(["system", "user", "assistant", "call"])), draw(texts)
    if role != "call":
        return [{"role": role, "content": text}]
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": draw(texts)}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": text},
    ]


@pytest.fixture(scope="module")
def warm(counter):
    return {model: counter(model) for model in MODELS}


@given(st.lists(turns(), min_size=1, max_size=5), st.lists(schemas, max_size=2))
def test_cached_and_uncached_counts_agree_and_add_up(count, warm, history, parameters):
    messages = [message for turn in history for message in turn]
    tools = [tool(schema) for schema in parameters]
    for model in MODELS:
        count(warm[model], messages[:1], tools=tools)

        counted = count(warm[model], messages, tools=tools)

        assert counted == count(model, messages, tools=tools)
        assert tuple(counted.components) == COMPONENTS
        assert min(counted.components.values()) >= 0
        assert sum(counted.components.values()) == counted.total <= counted.upper_bound
        assert (len(counted.messages), len(counted.tools)) == (len(messages), len(tools))


def test_threads_share_one_counter(count, counter):
    shared, prompts = counter("gpt-4o"), ["word " * (n % 50 + 1) for n in range(400)]

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda prompt: count(shared, prompt), prompts))

    assert together == [count("gpt-4o", prompt) for prompt in prompts]
