import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cabida import Contract, SyncCabida
from tests.support.counting.engine_requests import REQUESTS
from tests.support.gateway import ask, cli, gateway_process
from tests.support.programs import SMOL, llama_server
from tests.support.requests import assistant, sized, tool, tool_turn, user, words


def local(server, **settings):
    return {"engine": "llama.cpp", "base_url": server.url, **settings}


@pytest.mark.parametrize(
    ("settings", "method"), [({"tokenizer": SMOL}, "template"), ({}, "engine")]
)
def test_the_count_equals_the_reported_usage(library, llama, settings, method):
    cabida = library(deployments={"local": local(llama, **settings)})

    results = [cabida.run({"messages": each, "max_tokens": 1}) for each in REQUESTS]

    assert len(results) >= 30
    assert [r.verdict.input_tokens for r in results] == [r.usage.input_tokens for r in results]
    assert all(each.verdict.exact for each in results)
    assert sum(each.verdict.method == method for each in results) >= 30


def test_upstream_needs_no_configuration(llama, tmp_path):
    with gateway_process(tmp_path, "--upstream", llama.url.removesuffix("/v1")) as gateway:
        client = gateway.openai()
        (model,) = client.models.list().data
        blanket = client.chat.completions.with_raw_response.create(
            model=model.id, max_tokens=32_000, stop=[".", "!", "?"], temperature=0, **ask("Say hi.")
        )
        chunks = list(
            client.chat.completions.create(model=SMOL, max_tokens=4, stream=True, **ask())
        )
        prompted = gateway.chat(ask(tools=[tool("now")], max_tokens=1))
        rejected = gateway.chat({"messages": [user("Read"), *tool_turn({"a": words(3000)})]})

    assert (model.id, model.context_window, model.max_input_tokens) == (SMOL, 2048, 1280)
    assert (
        int(blanket.headers["x-cabida-output-cap"])
        == 2048 - 256 - blanket.parse().usage.prompt_tokens
    )
    assert "".join(each.choices[0].delta.content or "" for each in chunks)
    assert "into the prompt" in prompted.headers["x-cabida-changes"]
    verdict = rejected.json()["error"]["cabida"]
    assert (verdict["exact"], verdict["components"]["tool_results"]) == (True, 3000)


def test_init_then_doctor_then_count(llama, tmp_path):
    assert cli("init", "--upstream", llama.url, cwd=tmp_path).returncode == 0
    doctor = cli("doctor", cwd=tmp_path)
    counted = cli("count", "-", "--json", cwd=tmp_path, input=json.dumps(sized(500)))
    again = cli("init", cwd=tmp_path)

    assert (doctor.returncode, "window 2048, input limit 1280" in doctor.stdout) == (0, True)
    assert json.loads(counted.stdout)["input_tokens"] == 500
    assert (again.returncode, "already exists" in again.stderr) == (2, True)
    config = tmp_path / "cabida.yaml"
    config.write_text(
        config.read_text().replace("# tokenizer:", "tokenizer:").replace("# served_", "served_")
    )
    with SyncCabida(config) as cabida:
        assert cabida.count(sized(500), offline=True).exact


def test_a_real_model_runs_the_whole_contract_loop(library, llama):
    cabida = library(deployments={"local": local(llama, tokenizer=SMOL)})
    request = ask("Give a title for a post on bees.", temperature=0, max_tokens=200)
    dated = 'verified_date: "2026-12-01"\ntitle:\n  '

    met = cabida.run(request, contract=Contract.parse(dated + "max_chars: 500\n", name="easy"))
    broken = cabida.run(request, contract=Contract.parse(dated + "min_chars: 3000\n", name="hard"))

    assert (met.outcome.status, met.outcome.attempts) == ("valid", 1)
    assert json.loads(met.text) == met.outcome.output
    assert (broken.outcome.status, broken.outcome.attempts) == ("invalid", 2)
    assert broken.outcome.errors[0].rule == "min_chars"


@pytest.mark.engine
def test_slots_divide_the_window(library):
    with llama_server("--ctx-size", 2048, "--parallel", 4) as server:
        verdict = library(deployments={"local": local(server, margin=0)}).count(sized(700))

    assert (verdict.window, verdict.admitted) == (512, False)


@pytest.mark.engine
def test_two_requests_that_would_burst_a_shared_window_both_succeed(serve):
    requests = [ask(f"{each} {words(599)}", max_tokens=8) for each in "bc"]
    with llama_server("--ctx-size", 1024) as server, ThreadPoolExecutor(2) as pool:
        gateway = serve(deployments={"local": local(server, margin=0)})
        replies = list(pool.map(gateway.chat, requests))

    assert [each.json()["usage"]["prompt_tokens"] for each in replies] == [630, 630]
    assert [len(each.details.attempts) for each in gateway.records()] == [1, 1]


def test_a_conversation_grows_from_one_server_to_the_next_and_survives_a_kill(serve, llama):
    with llama_server("--ctx-size", 512, "--parallel", 1) as small:
        settings = {"tokenizer": SMOL, "margin": 0, "reserved_output": 16}
        gateway = serve(
            deployments={"small": local(small, **settings), "large": local(llama, **settings)},
            routes={"auto": {"deployments": ["small", "large"], "strategy": "priority"}},
        )
        history, path = [], []
        for size in (100, 200, 400, 1500):
            history.append(user(words(size)))
            reply = gateway.chat({"messages": history, "max_tokens": 2})
            path.append((reply.status_code, reply.headers["x-cabida-deployment"]))
            history.append(assistant("Yes."))
        assert path == [(200, "small"), (200, "small"), (200, "large"), (400, "large")]
        assert len({each.conversation for each in gateway.records()}) == 1

        requests = [ask(f"{n} {words(200)}", max_tokens=2, stream=n % 2 == 0) for n in range(4)]
        with ThreadPoolExecutor(4) as pool:
            replies = pool.map(gateway.chat, requests)
            time.sleep(0.05)  # the requests have arrived, and no prompt is read this soon
            small.process.kill()
            assert [(each.status_code, '"error"' in each.text) for each in replies] == [
                (200, False)
            ] * 4
