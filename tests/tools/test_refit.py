"""The refit, on small made-up recordings whose true figures are known."""

import gzip
import json
import struct
from base64 import b64encode
from random import Random

import pytest

from cabida.counting.hosted.features import FEATURES
from cabida.counting.hosted.text import Estimator
from cabida.wire.codecs import parse_request
from tests.support.counting.recorded_usage import Recording
from tests.support.needs import needs_ctok
from tests.support.recordings import is_held_out
from tools import refit
from tools.fitting import families, texts, weights

FITTED = [name for name in map(str, range(12)) if not is_held_out(name)]
HELD_OUT = [name for name in map(str, range(12)) if is_held_out(name)]


@pytest.fixture
def record(tmp_path, monkeypatch, vocabulary):
    """Write recordings in which the held-out rows report this many tokens."""
    vocabulary("o200k_base")
    monkeypatch.setenv("CABIDA_RECORDINGS", str(tmp_path))

    def write(held_out_tokens):
        usage, documents = [], []
        for turns, source in enumerate(FITTED + HELD_OUT, start=1):
            # One token a text, and 6 around each message where the source has 4.
            tokens = held_out_tokens if source in HELD_OUT else 3 + turns * (1 + 6)
            request = {"messages": [{"role": "user", "content": "hi"}] * turns}
            row = {"provider": "openai", "api": "chat", "model": "gpt-4o", "source": source}
            usage.append(row | {"request": request, "input_tokens": tokens})
            size = held_out_tokens if source in HELD_OUT else 200
            sizes = {texts.CLAUDE: 7 + size, texts.FINER_CLAUDE: 11 + size * 3 // 2}
            row = {"corpus": "prose", "id": source, "text": "some words " * 100}
            documents.append(row | {"input_tokens": sizes})
        for folder in ("usage", "claude-counts", "conversations"):
            (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / "usage/recorded-usage.jsonl").write_text("\n".join(map(json.dumps, usage)))
        (tmp_path / "conversations/conversations.jsonl").write_text(json.dumps({"a": "ls " * 300}))
        packed = gzip.compress("\n".join(map(json.dumps, documents)).encode())
        (tmp_path / "claude-counts/texts.jsonl.gz").write_bytes(packed)

    return write


def test_a_familys_figures_are_fitted_beside_the_sources(record, capsys):
    record(held_out_tokens=9_000)

    refit.main(["families"])

    printed = capsys.readouterr().out
    assert f"| openai chat: gpt-4o | message | {len(FITTED)} | 4, 4 | 6 | 6 |" in printed
    assert f"| openai chat: gpt-4o | request | {len(FITTED)} | 3, 5 | 3 |" in printed


def test_an_images_multiplier_is_read_from_the_tokens_beyond_the_framing(record):
    header = b"GIF89a" + struct.pack("<HH", 320, 320)  # 100 patches
    image = {"url": f"data:image/gif;base64,{b64encode(header).decode()}"}
    message = {"role": "user", "content": [{"type": "image_url", "image_url": image}]}
    request = parse_request("chat", {"model": "m", "messages": [message]})
    row = Recording("openai chat", "gpt-5-mini", "openai", request, reported=2 + 4 + 150)

    assert families.image_multipliers([row]) == {"gpt-5-mini": (1.2, 1.5)}


@pytest.mark.parametrize("kind", ["large", pytest.param("claude", marks=needs_ctok)])
def test_held_out_rows_change_no_weight(record, tmp_path, kind):
    written = []
    for tokens in (150, 9_000):
        record(held_out_tokens=tokens)
        refit.main(["weights", "--kind", kind, "--write", str(tmp_path / "weights.json")])
        written.append(json.loads((tmp_path / "weights.json").read_text()))

    assert HELD_OUT
    assert written[0] == written[1]
    assert {kind: tuple(table) for kind, table in written[0].items()} == dict.fromkeys(
        refit.SHIPPED, FEATURES
    )


def test_known_weights_are_found_and_the_upper_ones_cover_a_costlier_vocabulary():
    chance = Random(0)
    mixes = ["東" * chance.randrange(100, 900) + "я" * chance.randrange(900) for _ in range(20)]
    samples = [texts.Sample("mixed", text) for text in mixes]

    def cheap(sample):
        return sample.text.count("東") * 2 + sample.text.count("я") // 2

    def costly(sample):
        return sample.text.count("東") + sample.text.count("я") * 2

    found = weights.fit(weights.rows(samples, [cheap]), weights.rows(samples, [cheap, costly]))

    for sample in samples:
        likely, upper = Estimator(found)(sample.text)
        assert likely == pytest.approx(cheap(sample), rel=0.01)
        assert max(cheap(sample), costly(sample)) <= upper < 2.2 * len(sample.text)


def test_the_shipped_file_is_in_the_form_that_the_script_writes():
    assert weights.as_json(refit.SHIPPED) == refit.WEIGHTS_FILE.read_text("utf-8")


def test_absent_recordings_name_the_setting(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("CABIDA_RECORDINGS", str(tmp_path))

    with pytest.raises(SystemExit):
        refit.main(["families"])

    assert "CABIDA_RECORDINGS names" in capsys.readouterr().err
