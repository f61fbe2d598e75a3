import io
import os
import sys
from pathlib import Path

import pytest
from tokenizers import Tokenizer
from tokenizers.models import BPE

from cabida import ConfigError
from cabida.agents.claude import _read_settings
from cabida.files import MIB, read_stream

pytestmark = pytest.mark.slow

DEPLOYMENT = "deployments: {m: {base_url: 'http://127.0.0.1:9', %s}}"


def sparse(name):
    Path(name).touch()
    os.truncate(name, 1024 * MIB)


def test_one_byte_separates_reading_from_refusal():
    assert len(read_stream(io.BytesIO(bytes(MIB)), MIB)) == MIB
    with pytest.raises(OSError, match="limit of 1 MiB"):
        read_stream(io.BytesIO(bytes(MIB + 1)), MIB)


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("check etsy big", "64 MiB"),
        ("check etsy -", "64 MiB"),
        ("check big r.json", "256000 characters"),
        ("count big", "256 MiB"),
        ("route -", "256 MiB"),
        ("count r.json --config big", "1 MiB"),
        ("probe --filler big", "64 MiB"),
        ("rules copy etsy --block shop=big", "64 MiB"),
        ("rules apply etsy --proposal big", "64 MiB"),
    ],
)
def test_a_command_stops_reading_at_its_limit(cli, monkeypatch, command, limit):
    sparse("big")
    Path("r.json").write_text("{}")

    with Path("big").open() as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        done = cli(*command.split())

        assert piped.buffer.tell() < 257 * MIB
    assert done.status == 2 and limit in " ".join(done.err.split())


@pytest.mark.skipif(not Path("/dev/zero").exists(), reason="needs a file with no end")
@pytest.mark.parametrize("command", ["models --config /dev/zero", "rules status /dev/zero"])
def test_a_file_with_no_size_is_limited_too(cli, command):
    done = cli(*command.split())

    assert done.status == 2 and "r than" in done.err


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"])
def test_a_tokenizers_files_are_limited(cli, name):
    Path("cabida.yaml").write_text(DEPLOYMENT % "tokenizer: ./model")
    Path("r.json").write_text('[{"role": "user", "content": "Hello"}]')
    Path("model").mkdir()
    Tokenizer(BPE({"a": 0}, [])).save("model/tokenizer.json")
    sparse(f"model/{name}")

    done = cli("count", "r.json", "--offline")

    said = " ".join(done.err.split())
    assert done.status == 2 and name in said and "larger than the limit" in said


def test_an_agents_settings_are_limited(tmp_path):
    sparse(tmp_path / "big")

    with pytest.raises(ConfigError, match="64 MiB"):
        _read_settings(str(tmp_path / "big"))
