"""The lower bounds in pyproject.toml work. Only the command and the public API are used."""

import json
import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from PIL import Image
from psd_tools import PSDImage

from tests.support.clouds import aws_keys, entra_service, service_account
from tests.support.contracts import TITLE
from tests.support.gateway import ask, events, gateway_process, write_config
from tests.support.listings.artwork import landscape
from tests.support.listings.drafts import answer, seeing
from tests.support.needs import ROOT
from tests.support.programs import valkey_server
from tests.support.requests import sized, smol
from tests.support.virtualenvs import install

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.version_info >= (3, 12), reason="the bounds are those for Python 3.11"),
]


def lowest(folder, *extras):
    """The `bin` folder of a new environment, which has each requirement at its lower bound."""
    package = f"{ROOT}[{','.join(extras)}]" if extras else ROOT
    packages = install(folder, "--resolution", "lowest-direct", "--editable", package)
    for requirement in PROJECT["dependencies"] + [r for each in extras for r in EXTRAS[each]]:
        if (marker := Requirement(requirement).marker) and not marker.evaluate():
            continue
        bounded = re.match(r"([\w.-]+)(?:\[\w+\])?>=([\d.]+)", requirement)
        assert bounded, f"{requirement} has no lower bound"
        name = re.sub("[-.]", "[-._]", bounded[1])
        wanted = re.compile(rf"{name}-{re.escape(bounded[2])}\.(.*\.)?dist-info", re.I)
        assert any(wanted.fullmatch(each.name) for each in packages.iterdir()), requirement
    return folder / "bin"


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return lowest(tmp_path_factory.mktemp("bare"))


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    return lowest(tmp_path_factory.mktemp("full"), *EXTRAS)


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_a_request_is_answered_whole_and_streamed(bare, tmp_path, upstream):
    deployments = {"local": smol(upstream)}
    with gateway_process(tmp_path, command=[bare / "cabida"], deployments=deployments) as served:
        whole, streamed = served.chat(ask()), served.chat(ask(stream=True))
        too_long = served.chat(sized(901))

    assert whole.json()["choices"][0]["message"]["content"] == "Hello."
    deltas = [choice["delta"] for event in events(streamed) for choice in event["choices"]]
    assert "".join(delta.get("content", "") for delta in deltas) == "Hello."
    assert too_long.status_code == 400


def test_a_missing_argument_is_a_usage_error(bare, tmp_path):
    done = run(bare / "cabida", "check", cwd=tmp_path)

    assert done.returncode == 2
    assert "Missing argument" in done.stderr and "Traceback" not in done.stderr


def test_postgres_redis_and_tracing_serve_a_request(full, tmp_path, upstream, postgres, collected):
    with (
        valkey_server() as valkey,
        gateway_process(
            tmp_path,
            command=[full / "cabida"],
            env={"K": "secret"},
            deployments={"local": smol(upstream)},
            keys={"team": {"key_env": "K", "requests_per_minute": 1}},
            ledger=postgres.database(),
            redis=valkey.url,
            tracing=True,
        ) as served,
    ):
        statuses = [served.chat(ask(), x_api_key="secret").status_code for _ in range(2)]
        health = served.http.get("/health").text
    logged = run(full / "cabida", "log", "--json", cwd=tmp_path).stdout.splitlines()

    assert statuses == [200, 429] and "degraded" not in health
    assert [json.loads(line)["status"] for line in logged] == ["denied", "answered"]
    assert b"chat smol" in b"".join(collected)


def test_each_decoders_file_is_drafted_from(full, tmp_path, upstream):
    upstream.default = answer()
    write_config(tmp_path, deployments={"v": seeing(upstream)})
    landscape().write_to_file(tmp_path / "a.tif")
    picture = Image.fromarray(landscape().numpy())
    picture.save(tmp_path / "b.pdf")
    PSDImage.frompil(picture).save(tmp_path / "c.psd")
    files = "a.tif", "b.pdf", "c.psd", ROOT / "tests/support/listings/red.heic"

    done = run(full / "cabida", "draft", "etsy", *files, "--json", cwd=tmp_path)

    assert done.returncode == 0, done.stdout + done.stderr
    assert [json.loads(line)["output"]["title"] for line in done.stdout.splitlines()] == [TITLE] * 4


def test_the_sdk_transport_answers_whole_and_streamed(full, tmp_path, upstream):
    write_config(tmp_path, deployments={"local": smol(upstream)})
    program = f"""
import cabida
with cabida.http_client() as client:
    for stream in (False, True):
        body = {ask(model="local")} | {{"stream": stream}}
        print(client.post("{upstream.url}/chat/completions", json=body).text)
"""

    done = run(full / "python", "-c", program, cwd=tmp_path)

    assert "Hello." in done.stdout and "[DONE]" in done.stdout, done.stderr
    assert [call.body["model"] for call in upstream.calls] == ["smol", "smol"]


def test_each_cloud_signs_in(full, tmp_path, upstream):
    with entra_service() as (entra, _), service_account(tmp_path) as (google, _):
        engines = {"azure": {}, "bedrock": {"region": "us-east-1"}, "vertex": {}}
        deployments = {name: smol(upstream, engine=name, **more) for name, more in engines.items()}
        env = entra | google | aws_keys()
        with gateway_process(
            tmp_path, command=[full / "cabida"], env=env, deployments=deployments
        ) as served:
            statuses = [served.chat(ask(model=name)).status_code for name in engines]

    tokens = [call.headers["authorization"][:20] for call in upstream.calls]
    assert statuses == [200] * 3
    assert tokens == ["Bearer entra-token-1", "Bearer bedrock-api-k", "Bearer google-token-"]
