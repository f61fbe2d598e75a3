"""What a model did not read is never reported as fine."""

import pytest

from cabida import RequestRejected
from tests.support.gateway import ask
from tests.support.requests import assistant, smol, system, user, words
from tests.support.upstream import chat_stream, completion

PROSE = "The quick brown fox jumps over the lazy dog. "
"""Ten tokens."""


def generic(upstream, model="some-model"):
    return {"m": {"base_url": upstream.url, "model": model, "served_context_window": 200_000}}


@pytest.mark.parametrize("model", ["some-model", "gpt-4o"])
@pytest.mark.parametrize(
    ("text", "reported"),
    [(PROSE * 3000, 2048), (PROSE * 800, 4096), ("春眠不覺曉，處處聞啼鳥。" * 3000, 2048)],
    ids=["a fifteenth", "a half", "no spaces"],
)
def test_a_report_far_below_any_honest_count_is_truncation(
    library, upstream, model, text, reported
):
    upstream.will(completion(prompt_tokens=reported))

    with pytest.raises(RequestRejected, match=f"silently truncated the prompt: it read {reported}"):
        library(deployments=generic(upstream, model)).run(text)


def test_a_stream_ends_with_that_error(serve, upstream):
    upstream.will(chat_stream("Hi", prompt_tokens=2048))

    reply = serve(deployments=generic(upstream)).chat(ask(PROSE * 3000, stream=True))

    assert "silently truncated" in reply.text and "[DONE]" not in reply.text


@pytest.mark.parametrize(
    ("body", "usage"),
    [
        (ask(PROSE * 3000), {"prompt_tokens": 24_000}),
        (ask("=" * 60_000), {"prompt_tokens": 945}),
        (ask(("=" * 80 + "\nok\n") * 100), {"prompt_tokens": 407}),
        (ask(("-" * 79 + "\n") * 300), {"prompt_tokens": 607}),
        (ask(PROSE * 3000), {"prompt_tokens": 1}),
        (ask(PROSE * 3000, truncate_prompt_tokens=2048), {"prompt_tokens": 2048}),
        (
            ask(PROSE * 3000),
            {"prompt_tokens": 900, "prompt_tokens_details": {"cached_tokens": 30_000}},
        ),
        (
            {"messages": [user("A"), assistant("B") | {"reasoning": PROSE * 3000}, user("C")]},
            {"prompt_tokens": 300},
        ),
    ],
    ids=["thrifty", "one character", "log", "lines", "placeholder", "asked", "cache", "reasoning"],
)
def test_a_low_report_with_an_honest_cause_stands(library, upstream, body, usage):
    upstream.will(completion() | {"usage": usage})

    assert library(deployments=generic(upstream)).run(body).text


@pytest.mark.parametrize(("missing", "status"), [(0, 200), (2 * 51, 200), (2489, 400), (300, 400)])
def test_one_cut_input_among_many_is_found(serve, upstream, missing, status):
    served = serve(deployments={"m": smol(upstream, 4000)})
    inputs = {"input": [words(3000), *[words(400)] * 50]}
    upstream.paths["/v1/embeddings"] = vectors = {"data": [{"embedding": [0.5]}] * 51}
    counted = int(served.http.post("/v1/embeddings", json=inputs).headers["x-cabida-input-tokens"])
    upstream.paths["/v1/embeddings"] = vectors | {"usage": {"prompt_tokens": counted - missing}}

    assert served.http.post("/v1/embeddings", json=inputs).status_code == status


TURN = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
@pytest.mark.parametrize(
    "on_system",
    ["", "{{ raise_exception('System role not supported') }}"],
    ids=["leaves it out", "refuses it"],
)
def test_a_system_prompt_reaches_a_model_whose_template_has_none(
    library, upstream, tmp_path, api, on_system
):
    template = "{%% for m in messages %%}{%% if m.role == 'system' %%}%s{%% else %%}%s{%% endif %%}"
    (tmp_path / "t.jinja").write_text(template % (on_system, TURN) + "{% endfor %}")
    gate = library(deployments={"m": smol(upstream, chat_template=str(tmp_path / "t.jinja"))})

    result = gate.run([system("Never push."), user("Go"), assistant("Ok"), user("On")], api=api)

    sent = upstream.calls[0].body["messages"]
    assert sent == [user("Never push.\n\nGo"), assistant("Ok"), user("On")]
    assert result.changes == ("moved the system prompt into the first user message",)


def test_a_later_system_message_that_is_left_out_stays_at_its_place(library, upstream, tmp_path):
    template = "{%% for m in messages %%}{%% if loop.first or m.role != 'system' %%}%s{%% endif %%}"
    (tmp_path / "t.jinja").write_text(template % TURN + "{% endfor %}")
    gate = library(deployments={"m": smol(upstream, chat_template=str(tmp_path / "t.jinja"))})

    gate.run([system("Rules."), user("Go"), assistant("Ok"), system("Never push."), user("On")])

    first, *_, last = upstream.calls[0].body["messages"]
    assert (first, last) == (system("Rules."), user("<system>\nNever push.\n</system>\n\nOn"))
