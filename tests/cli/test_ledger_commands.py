"""`cabida log`, `why` and `replay`, as a user runs them."""

import csv
import json

import pytest

from tests.support.console.story import CONVERSATION, MODEL, TOOL, WIDE, configuration, id_of
from tests.support.gateway import ask, cli, write_config
from tests.support.requests import smol, words
from tests.support.upstream import completion

pytestmark = pytest.mark.slow


@pytest.fixture
def run(told):
    return lambda *arguments, **options: cli(*arguments, cwd=told[0].config.parent, **options)


def test_log_keeps_every_id_whole_in_eighty_columns(serve, upstream, tmp_path):
    gateway = serve(deployments={"a-deployment-with-a-long-name/" * 3: smol(upstream)})
    for size in (1, 20_000):
        gateway.chat(ask(words(size)))

    lines = cli("log", cwd=tmp_path, env={"COLUMNS": "80"}).stdout.splitlines()

    starts = [line.split()[0] for line in lines[1:] if not line.startswith(" ")]
    assert starts == [each.id for each in reversed(gateway.records())]
    assert max(map(len, lines)) <= 80


def test_log_filters_and_gives_one_request_a_line(run, told):
    listed = run("log", "--json", "--conversation", CONVERSATION, "--status", "answered", "-n", 2)

    ids = [json.loads(line)["id"] for line in listed.stdout.splitlines()]
    assert ids == [told[1].turns[3], told[1].turns[2]]
    assert "that match" in run("log", "--key", "nobody").stdout


def test_an_export_holds_everything_and_text_stays_text(run, told, tmp_path):
    run("log", "--export", tmp_path / "all.jsonl")
    run("log", "--export", tmp_path / "all.CSV")

    lines = (tmp_path / "all.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == [each.to_json() for each in told[0].records()[::-1]]
    with (tmp_path / "all.CSV").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len(lines)
    assert (rows[-1]["conversation"], rows[-1]["input_limit"]) == (f"'{CONVERSATION}", "1900")
    assert [rows[-1][each] for each in ("agent", "kind", "fit")] == ["", "main", ""]
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("log", "--export", "out.xlsx"), "must end in .csv or .jsonl"),
        (("log", "--export", "nowhere/out.csv"), "Cannot write"),
        (("log", "--since", "soon"), "is not a time"),
        (("why", "nothing"), "has no request 'nothing'"),
    ],
)
def test_a_mistake_is_named(run, arguments, said):
    done = run(*arguments)

    assert (done.returncode, said in done.stderr) == (2, True)


def test_why_tells_the_cause_the_growth_and_the_advice(run, told):
    said = run("why", told[1].turns[-1], env={"COLUMNS": "80"}).stdout

    assert "tokens too many for small, and the largest part is tool results" in said
    assert f"1,102 of them in the result of {TOOL}" in said
    assert f"tokens, shorten the tool result of {TOOL!r}" in said


def test_why_tells_candidates_attempts_counts_and_findings(run, told):
    story = told[1]

    rerouted = run("why", story.rerouted).stdout

    assert f"answered by {WIDE}, as {MODEL}" in rerouted
    assert "ruled out" in rerouted
    assert "Counted 2,530; the upstream reported 2,600 (+2.8%)" in rerouted
    assert "overloaded or broke down (503)" in run("why", story.failed_over).stdout
    assert "max_chars" in run("why", story.repaired).stdout
    assert "No route, deployment or model is named" in run("why", "last").stdout


def test_why_in_json_adds_to_the_record_and_takes_a_conversations_name(run, told):
    record = told[0].records()[1]

    one = json.loads(run("why", record.id, "--json").stdout)
    whole = json.loads(run("why", record.id, "--conversation", "--json").stdout)

    assert record.to_json().items() <= one.items()
    assert (len(one["growth"]["turns"]), one["growth"]["turns_left"]) == (2, 10)
    assert (whole["growth"]["jump"], whole["growth"]["turns_left"]) == (3, 0)
    assert run("why", CONVERSATION).stdout.startswith(f"Conversation {CONVERSATION}")


def test_a_rejection_is_replayed_against_a_mended_configuration(serve, upstream, tmp_path):
    gateway = serve(capture_days=1, deployments={"local": smol(upstream, 500)})
    body = ask(words(600), model="local", stream=True)
    rejected = id_of(gateway.chat(body))

    assert cli("replay", rejected, "--plan", cwd=tmp_path).returncode == 1
    assert json.loads(cli("replay", rejected, "--body", cwd=tmp_path).stdout) == body
    write_config(tmp_path, capture_days=1, deployments={"local": smol(upstream, 1000)})
    assert cli("replay", rejected, "--plan", cwd=tmp_path).returncode == 0
    assert (upstream.calls, len(gateway.records())) == ([], 1)

    done = cli("replay", rejected, cwd=tmp_path)

    assert (done.returncode, "Hello." in done.stdout) == (0, True)
    assert upstream.calls[0].body["messages"] == body["messages"]
    first, again = gateway.records()
    assert (again.purpose, again.conversation) == ("replay", first.conversation)


def test_a_replay_is_held_to_the_same_contract(serve, upstream, tmp_path):
    upstream.default = completion('{"title": "A very long title"}')
    gateway = serve(**configuration(tmp_path, upstream))
    failed = id_of(gateway.chat(ask(model="small"), x_cabida_contract="short"))

    done = cli("replay", "last", "--json", cwd=tmp_path)

    again = json.loads(done.stdout)
    assert (done.returncode, again["status"], again["replay_of"]) == (1, "output_invalid", failed)


def test_replay_says_how_to_turn_capture_on(serve, upstream, tmp_path):
    serve(deployments={"local": smol(upstream)}).chat(ask())

    done = cli("replay", "last", cwd=tmp_path)

    assert (done.returncode, "capture_days: 7" in done.stderr) == (2, True)
