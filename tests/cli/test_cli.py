import json
import subprocess
import sys

import pytest

from tests.support.gateway import cli, write_config
from tests.support.needs import ROOT
from tests.support.processes import free_port
from tests.support.requests import sized, smol


@pytest.fixture
def run(tmp_path, upstream):
    write_config(tmp_path, deployments={"local": smol(upstream), "wide": smol(upstream, 2000)})
    return lambda *arguments, **options: cli(*arguments, cwd=tmp_path, **options)


def test_help_loads_no_tokenizer_server_or_database_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cabida", "--help"],
        capture_output=True,
        text=True,
    )

    loaded = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"tokenizers", "tiktoken", "aiohttp", "sqlalchemy", "sqlite3", "jinja2"}
    assert all(name in done.stdout for name in ("count", "route", "serve", "probe", "doctor"))


@pytest.mark.slow
def test_count_draws_the_components_against_the_limit(run, tmp_path):
    done = run("count", "-", "--model", "local", input=json.dumps(sized(1200)))

    assert done.returncode == 1
    assert "1,200 tokens (exact), limit 900, 300 too many" in done.stdout
    (bar,) = [line for line in done.stdout.splitlines() if line.startswith("instruction")]
    assert "█│█" in bar
    assert "tokens, shorten the latest message" in done.stdout
    assert not (tmp_path / "cabida.db").exists()


@pytest.mark.slow
def test_a_jsonl_file_as_windows_saves_it_goes_on_past_a_bad_line(run, tmp_path):
    lines = [
        json.dumps(sized(100)),
        "{oops",
        "",
        json.dumps(sized(5000)),
        json.dumps(sized(50)["messages"]),
    ]
    (tmp_path / "all.jsonl").write_bytes(b"\xef\xbb\xbf" + "\r\n".join(lines).encode())

    done = run("count", "all.jsonl", "--json")

    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert [each["verdict"] for each in results] == ["admitted", "invalid", "rejected", "admitted"]
    assert (results[1]["line"], results[3]["input_tokens"], done.returncode) == (2, 50, 2)


@pytest.mark.slow
def test_route_shows_the_decision_and_sends_nothing(run, upstream):
    request = json.dumps(sized(1200))

    plan, shown = (
        json.loads(run("route", "-", "--json", input=request).stdout),
        run("route", "-", input=request),
    )

    assert (plan["chosen"], [each["verdict"] for each in plan["candidates"]]) == (
        "wide",
        ["admitted", "rejected"],
    )
    assert "local: 1200 tokens are 300 too many" in shown.stdout
    assert not upstream.calls


@pytest.mark.slow
def test_models_shows_the_usable_share_of_the_example(tmp_path):
    done = cli("models", "--config", ROOT / "examples" / "real-windows.yaml", cwd=tmp_path)

    assert [line.split()[4] for line in done.stdout.splitlines()[1:4]] == ["25%", "50%", "20%"]
    assert "the user's own figure" in done.stdout


@pytest.mark.parametrize(
    ("deployment", "status", "words"),
    [
        ({"tokenizer": "./absent", "served_context_window": 99}, 2, "neither a folder nor"),
        ({"tokenizer": "nobody/nothing", "served_context_window": 99}, 2, "nobody/nothing"),
        ({"engine": "llama.cpp"}, 3, "nothing answers at"),
        ({"reserved_ouput": 5}, 2, "Did you mean 'reserved_output'?"),
    ],
)
@pytest.mark.slow
def test_a_broken_set_up_gets_one_message(tmp_path, deployment, status, words):
    dead = f"http://127.0.0.1:{free_port()}"
    write_config(tmp_path, deployments={"local": {"base_url": dead, **deployment}})
    env = {"HF_ENDPOINT": dead, "HF_HUB_OFFLINE": "1"}

    counted = cli("count", "-", "--json", cwd=tmp_path, input=json.dumps(sized(50)), env=env)
    doctor = cli("doctor", cwd=tmp_path, env=env)

    assert (counted.returncode, doctor.returncode) == (status, status)
    assert words in json.loads(counted.stdout)["error"]
    assert words in doctor.stdout + doctor.stderr


def test_a_missing_file_is_named(run):
    done = run("count", "absent.json")

    assert (done.returncode, done.stderr) == (
        2,
        "cabida: Cannot read absent.json: No such file or directory.\n",
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["check", "listing.json", "etsy"], "The contract comes first"),
        (["check", "rules.yaml", "listing.json"], "Did you mean 'max_chars'?"),
        (["count", "listing.json", "--upstream", "127.0.0.1:80800"], "port between 1 and 65535"),
        (["why", "last"], "has no requests yet"),
    ],
)
def test_a_slip_is_met_with_its_fix(run, tmp_path, arguments, words):
    (tmp_path / "listing.json").write_text('{"title": "Bees"}')
    (tmp_path / "rules.yaml").write_text("title: {max_length: 10}")

    done = run(*arguments)

    assert (done.returncode, words in done.stderr) == (2, True)
