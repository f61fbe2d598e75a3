from dataclasses import replace

import pytest

from cabida.core.errors import ConfigError, InvalidRequest, TemplateRefused
from cabida.counting.templated.prompts import count_pieces, count_prompt
from cabida.wire.codecs import parse_request
from tests.support.counting.further_requests import (
    AGAIN,
    ASK,
    CALL,
    FOUND,
    LOOKUP,
    REPLY,
    SYSTEM,
    calling,
    chat,
    function,
    parts,
    result,
    turn,
    with_tools,
)
from tests.support.counting.templates import AGENT_TEMPLATE, ENGINES, count

every_engine = pytest.mark.parametrize("engine", ENGINES)
TEXTS = "{% for m in messages %}<|im_start|>{{ m.content }}{% endfor %}"
IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}


def conversation(body):
    return parse_request("chat", body).conversation


@every_engine
def test_each_text_is_charged_to_its_component_and_message(smol, engine):
    rows = "row\n" * 300 + "end"
    body = with_tools(SYSTEM, ASK, CALL, result(rows), REPLY, AGAIN)
    size = smol.tokenizer.count_uncached

    counted = count(smol, body, engine, template=AGENT_TEMPLATE)

    sizes = [size(SYSTEM["content"]), size(ASK["content"]), size('lookup{"term": "4471"}')]
    sizes += [size(rows), size(REPLY["content"]), size(AGAIN["content"])]
    assert list(counted.messages) == sizes
    assert counted.components["system"] == sizes[0]
    assert counted.components["history"] == sizes[1] + sizes[2] + sizes[4]
    assert counted.components["tool_results"] == sizes[3]
    assert counted.components["instruction"] == sizes[5]
    assert (counted.exact, counted.warnings, counted.method) == (True, (), "template")


@every_engine
def test_tools_cost_what_they_add_and_the_largest_stands_out(smol, engine):
    tools = [LOOKUP, function("manual", {}, "word " * 2000)]

    counted = count(smol, chat(ASK, tools=tools), engine, template=AGENT_TEMPLATE)

    bare = count(smol, chat(ASK), engine, template=AGENT_TEMPLATE)
    assert counted.components["tools"] == sum(counted.tools) == counted.total - bare.total
    assert counted.tools[1] > 2000 > 100 > counted.tools[0] > 0


@every_engine
def test_dropped_tools_are_free_and_a_warning(smol, engine):
    counted = count(smol, with_tools(turn("user", "Use lookup.")), engine)

    assert (counted.tools, counted.components["tools"], counted.exact) == ((0,), 0, True)
    assert "leaves out the tools" in counted.warnings[0]


def test_dropped_text_is_free_and_does_not_hide_what_follows(smol):
    source = TEXTS.replace("messages %}", "messages if m.role != 'tool' %}")
    thinking = {**REPLY, "reasoning_content": "ponder " * 500}
    body = chat(ASK, CALL, result("row " * 500), thinking, AGAIN)

    counted = count(smol, body, template=source)

    size = smol.tokenizer.count
    assert counted.messages[1:] == (0, 0, size(REPLY["content"]), size(AGAIN["content"]))


def test_text_that_is_moved_or_escaped_still_belongs_to_its_message(smol):
    source = (
        "{% for m in messages[1:] %}{{ m.content | tojson }}{% endfor %}{{ messages[0].content }}"
    )
    quoted = 'She said "hi".\n' * 20
    body = chat(SYSTEM, turn("user", quoted), REPLY, AGAIN)

    counted = count(smol, body, "transformers", template=source)

    assert counted.messages[0] == smol.tokenizer.count(SYSTEM["content"])
    assert counted.messages[1] > smol.tokenizer.count(quoted)
    assert all(counted.messages)


@every_engine
def test_an_image_takes_its_allowance_and_ends_exactness(smol, engine):
    body = chat(turn("user", [*parts("Describe it."), IMAGE, IMAGE]))

    counted = count(smol, body, engine, image_tokens=300)

    text_only = count(smol, chat(turn("user", "Describe it.")), engine)
    assert (counted.components["images"], counted.total) == (600, text_only.total + 600)
    assert counted.messages == (text_only.messages[0] + 600,)
    assert not counted.exact


@every_engine
def test_a_template_that_reads_only_parts_is_given_parts(smol, engine):
    source = (
        "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}"
    )

    counted = count(smol, chat(ASK), engine, template=source)

    assert counted.total == smol.tokenizer.count(ASK["content"])


@every_engine
def test_special_token_text_is_one_token(smol, engine):
    assert count(smol, chat(turn("user", "<|endoftext|>")), engine, template=TEXTS).total == 2


@every_engine
def test_the_tool_use_template_serves_requests_with_tools(smol, engine):
    files = replace(smol, templates={"default": TEXTS, "tool_use": AGENT_TEMPLATE})

    assert count(files, chat(ASK), engine) == count(smol, chat(ASK), engine, template=TEXTS)
    assert count(files, with_tools(ASK), engine).components["tools"] > 0
    assert count(files, with_tools(ASK), engine, template=TEXTS).components["tools"] == 0


@pytest.mark.parametrize(("source", "tokens"), [("{{ bos_token }}Hello", 2), ("Hello", 2)])
def test_bos_comes_exactly_once(smol, source, tokens):
    files = replace(smol, adds_bos=True, as_gguf=None)
    prompt = source.replace("{{ bos_token }}", "<|im_start|>")

    assert count(files, chat(ASK), template=source).total == tokens
    assert count_prompt(conversation(chat(ASK)), prompt, files, image_tokens=0).total == tokens


def test_vllm_adds_bos_only_when_asked(smol):
    files = replace(smol, adds_bos=True)

    assert count(files, chat(ASK), "vllm", template="Hello").total == 1
    assert count(files, chat(ASK, add_special_tokens=True), "vllm", template="Hello").total == 2


@every_engine
def test_the_date_arguments_and_special_tokens_reach_the_template(smol, engine):
    source = "{{ strftime_now('%d %B %Y') }} {{ mood }} {{ eos_token }}"
    body = chat(ASK, chat_template_kwargs={"mood": "calm and collected"})

    counted = count(smol, body, engine, template=source, special_tokens={"eos_token": "the end"})

    assert counted.total == smol.tokenizer.count("09 March 2031 calm and collected the end")


def test_vllm_splits_digits_as_autotokenizer_does(smol):
    body = chat(turn("user", "a\n\n1"))

    assert [count(smol, body, engine, template=TEXTS).total for engine in ENGINES] == [4, 5, 4]


def test_vllms_merging_of_developer_messages_is_not_called_exact(smol):
    brief = turn("developer", "Be brief.")

    assert count(smol, chat(brief, ASK), "vllm").exact
    assert not count(smol, chat(SYSTEM, brief, ASK), "vllm").exact
    assert not count(smol, chat(ASK, REPLY, brief, AGAIN), "vllm").exact


def test_a_format_that_was_not_measured_is_exact_only_for_plain_text(smol):
    source = "{# <|role_sep|> <|message_sep|> #}" + AGENT_TEMPLATE

    assert count(smol, chat(ASK), template=source).exact
    assert not count(smol, with_tools(ASK, CALL, FOUND), template=source).exact


@every_engine
def test_arguments_with_half_a_character_are_counted(smol, engine):
    body = with_tools(ASK, calling('{"term": "\\ud83d"}'), FOUND)

    assert count(smol, body, engine, template=AGENT_TEMPLATE).total > 0


@every_engine
def test_a_refusal_keeps_the_templates_words(smol, engine):
    with pytest.raises(TemplateRefused, match="No shouting"):
        count(smol, chat(ASK), engine, template="{{ raise_exception('No shouting') }}")


@every_engine
@pytest.mark.parametrize(
    "fields",
    [
        {"chat_template_kwargs": "on"},
        {"continue_final_message": True, "add_generation_prompt": True},
    ],
)
def test_contradictory_options_are_named(smol, engine, fields):
    with pytest.raises(InvalidRequest, match=next(iter(fields))):
        count(smol, chat(ASK, REPLY, **fields), engine)


@every_engine
@pytest.mark.parametrize("source", ["{% for %}", "{{ x | no_such_filter }}", "{{" + "(" * 5000])
def test_a_broken_template_is_a_configuration_error(smol, engine, source):
    with pytest.raises(ConfigError, match="does not compile"):
        count(smol, chat(ASK), engine, template=source)


def test_no_template_is_a_configuration_error(smol):
    with pytest.raises(ConfigError, match="chat_template"):
        count(replace(smol, templates={}), chat(ASK))


def test_an_engines_prompt_shows_whether_the_tools_were_kept(smol):
    talk = conversation(with_tools(ASK, CALL, FOUND))
    turns = 'Where is order 4471?\nlookup({"term": "4471"})\nCádiz'

    kept, dropped = (
        count_prompt(talk, prompt, smol, image_tokens=0) for prompt in (f"{LOOKUP}\n{turns}", turns)
    )

    assert (kept.method, kept.exact, kept.warnings) == ("engine", True, ())
    assert kept.components["tools"] > 40
    assert (dropped.components["tools"], len(dropped.warnings)) == (0, 1)


def test_a_doubted_tokenizer_gives_a_bound(smol):
    files = replace(smol, caveat="It may differ.")

    counted = count_prompt(conversation(chat(ASK)), "word " * 1000, files, image_tokens=0)

    assert (counted.exact, counted.warnings) == (False, ("It may differ.",))
    assert counted.upper_bound >= counted.total * 1.1


def test_pieces_line_up_after_a_bos_and_a_space_that_the_prompt_lacks():
    talk = conversation(chat(turn("system", "añejo"), turn("user", [*parts("yes no"), IMAGE])))
    pieces = ["<s>", " S", ":", "añ", "ejo", "\n", "U", ":", "yes", " no", "\n"]
    lengths = [len(piece.encode()) for piece in pieces]

    counted = count_pieces(talk, "S:añejo\nU:yes no\n", lengths, image_tokens=50)

    assert (counted.total, counted.messages, counted.components["template"]) == (61, (2, 52), 7)
