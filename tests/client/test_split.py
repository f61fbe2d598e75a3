"""`split` and `pack` fill a window by the deployment's own count."""

import json
import random
import sqlite3
from itertools import accumulate, pairwise

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

import cabida
from cabida.client import room
from cabida.testing import fake
from tests.support.counting.attachments import lines, pdf
from tests.support.programs import SMOL
from tests.support.requests import FRAMING, words

PROMPT = "List the parties."


class Parties(BaseModel):
    names: list[str]


def exact(answers=(), window=1000, **more):
    return fake(answers, window=window, tokenizer=SMOL, margin=0, reserved_output=100, **more)


@pytest.fixture(scope="module")
def gate():
    with exact() as client:
        yield client


def sentences(number, seed=0):
    rng = random.Random(seed)
    nouns = ["harbour", "Mr. Lee", "ledger", "tide", "3.5 tons", "J. Alder", "crane"]
    return [
        f"The {' and '.join(rng.choices(nouns, k=rng.randint(2, 6)))} wait." for _ in range(number)
    ]


def paragraphs(number):
    return "".join(" ".join(sentences(3, seed)) + "\n\n" for seed in range(number))


@pytest.fixture
def counts(monkeypatch):
    made = []
    find = room._find_room
    monkeypatch.setattr(room, "_find_room", lambda *given: made.append(1) or find(*given))
    return made


def test_parts_are_few_and_whole_and_take_about_one_count_each(gate, counts):
    text = paragraphs(400)

    parts = gate.split(text, prompt=PROMPT)

    assert "".join(parts) == text and all(part.endswith("wait.\n\n") for part in parts)
    assert len(counts) < 2 * len(parts)
    verdicts = [gate.count([PROMPT, part]) for part in parts]
    assert all(verdict.admitted for verdict in verdicts)
    assert min(verdict.input_tokens for verdict in verdicts[:-1]) > 0.85 * 900


def test_one_token_decides_whether_a_text_is_cut(gate):
    assert [len(gate.split(words(900 - FRAMING + more))) for more in (0, 1)] == [1, 2]
    assert gate.split("") == []


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        (" ".join(sentences(300)), "wait. "),
        ("今日は港に船が着いた、荷は多い。" * 300, "。"),
        ("जहाज़ आज बंदरगाह पर आया। " * 200, "। "),
        ("هل وصلت السفينة إلى الميناء؟ " * 200, "؟ "),
        ("7,Alder,3.5\r\n" * 900, "\r\n"),
        ("word " * 3000, " "),
        ("👨‍👩‍👧‍👦" * 300, "👦"),
        ("🇪🇸" * 900, "🇪🇸"),
        ("e\u0301\u0323" * 2000, "\u0323"),
    ],
    ids=lambda value: ascii(value[:4]),
)
def test_any_script_is_cut_at_its_best_boundary(gate, text, ending):
    parts = gate.split(text)

    assert "".join(parts) == text and len(parts) > 2
    assert all(part.endswith(ending) and gate.count(part).admitted for part in parts[:-1])


def test_a_section_is_kept_whole_where_that_costs_little(gate):
    text = "".join(f"## Section {n}\n\n{words(130)}\n\n{words(130)}\n\n" for n in range(30))

    assert {part[:2] for part in gate.split(text)} == {"##"}


PIECES = ["a", " ", "\n", "\r\n", "\n\n", ". ", "。", "港", "👍🏽", "\u0301 x", "\ud83d", "🇪", "# "]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(PIECES), st.integers(1, 400)), max_size=12))
def test_any_text_joins_again_and_no_character_is_cut(runs):
    text = "".join(piece * times for piece, times in runs)
    with fake(window=300, margin=0) as gate:
        parts = gate.split(text)

        assert "".join(parts) == text and all(gate.count(part).admitted for part in parts)
    assert set(accumulate(map(len, parts))) <= {m.end() for m in regex.finditer(r"\X", text)}


def test_a_part_leaves_room_to_repair_an_answer_as_long_as_its_cap():
    wrong = json.dumps({"names": words(190)})
    with exact([wrong, Parties(names=["Lee"])], window=1500) as gate:
        options = {"contract": Parties, "max_tokens": 200, "system": words(50)}
        longest = max(gate.split(words(5000), prompt=PROMPT, **options), key=len)

        assert gate.run([PROMPT, longest], **options).parsed.names == ["Lee"]
    assert [request["max_tokens"] for request in gate.requests] == [200, 200]


@pytest.mark.parametrize("wrong", [{"items": list(range(25))}, "word " * 60], ids=["many", "prose"])
def test_a_part_is_repaired_however_long_its_faults_are(wrong):
    with fake([wrong, ["Lee"]], window=1500) as gate:
        task = {"prompt": PROMPT, "contract": list[str], "max_tokens": 100}
        (item,) = gate.map(gate.split("A ship is in port. " * 300, **task)[:1], **task)

    assert item.parsed == ["Lee"] and item.result.outcome.attempts == 2
    assert "broke these rules" in gate.requests[1]["messages"][-1]["content"]


def test_mistakes_with_pack_are_named():
    with fake([]) as gate:
        with pytest.raises(cabida.InvalidRequest, match="a function"):
            gate.pack(["a"], list)
        with pytest.raises(RuntimeError, match="StopIteration"):
            gate.pack(lambda kept: next(iter(())), ["a"])


def test_the_real_window_counts_and_not_the_served_one():
    with exact(window=8000, real_context_window=1000) as gate:
        assert len(gate.split(words(3000))) == 4


def test_parts_overlap_by_whole_sentences(gate):
    text = " ".join(f"Ship {n} is in port." for n in range(600))

    parts = gate.split(text, overlap=50)

    for before, after in pairwise(parts):
        shared = before[before.index(after[:16]) :]
        assert after.startswith(shared) and shared.startswith("Ship")
        assert 25 <= gate.count(shared).input_tokens - FRAMING <= 55
    assert text.startswith(parts[0]) and text.endswith(parts[-1])
    assert text.endswith(gate.split(text, overlap=10**6)[-1])


def test_what_cannot_be_split_is_explained(gate):
    with pytest.raises(cabida.RequestRejected, match="too many"):
        gate.split("Text.", prompt=words(900))
    with pytest.raises(cabida.RequestRejected, match="lower max_tokens"):
        gate.split("Text.", max_tokens=990)
    with pytest.raises(cabida.RequestRejected, match="the character at 0"):
        gate.split("e" + "\u0301" * 3000)
    with pytest.raises(cabida.InvalidRequest, match="overlap must be"):
        gate.split("Text.", overlap=-1)
    with fake(window=None) as unknown, pytest.raises(cabida.ConfigError, match="not known"):
        unknown.split("Text.", offline=True)


@pytest.mark.parametrize(
    "sizes", [[3] * 5000, [1] * 300 + [400] * 50, [500, 1, 1, 200] + [1] * 900, [5], [], [2000, 1]]
)
def test_pack_keeps_the_most_that_run_admits(sizes, counts):
    chunks = list(map(words, sizes))

    def build(kept):
        return " ".join(["Who?", *kept])

    with exact([Parties(names=[])]) as gate:
        packed = gate.pack(build, iter(chunks), contract=Parties)

        assert len(counts) <= (6 if len(set(sizes)) < 2 else 16)
        assert packed.request == build(packed.kept) and packed.kept == chunks[: len(packed.kept)]
        more = gate.count(build(chunks[: len(packed.kept) + 1]), contract=Parties)
        assert packed.kept == chunks or not more.admitted
        assert gate.run(packed.request, contract=Parties).parsed.names == []


def test_pack_keeps_the_cap_whole_and_builds_on_the_callers_thread(gate):
    database = sqlite3.connect(":memory:")

    def build(kept):
        return database.execute("SELECT ?", [" ".join(kept)]).fetchone()[0]

    packed = gate.pack(build, ["a"] * 2000, max_tokens=400, keep_free=70)

    assert len(packed.kept) == 1000 - 400 - 70 - FRAMING
    with pytest.raises(cabida.RequestRejected):
        gate.pack(lambda kept: words(2000), ["a"])


def test_count_and_plan_take_the_contract_that_run_does():
    with exact([Parties(names=[])]) as gate:
        spare = 900 - gate.count("a", contract=Parties).input_tokens
        full, over = words(spare + 1), words(spare + 2)

        assert gate.run(full, contract=Parties).verdict.input_tokens == 900
        assert gate.count(over).admitted and gate.plan(over, contract=Parties).chosen is None


def test_a_file_is_split_by_its_text_and_none_is_lost_unseen(gate, tmp_path):
    path = tmp_path / "report"
    path.write_bytes(pdf(6, lines("The ship is in port.", 50)))
    parts = gate.split(path)

    assert len(parts) > 1 and "".join(parts).count("The ship is in port.") == 300
    for content, cause in [
        (pdf(2, b"BI /W 1 /H 1 /BPC 8 /CS /G ID \0 EI"), "only pictures, such as page 1"),
        (pdf(1, password="secret"), "has a password"),
        (b"Caf\xe9", "line 1: this is not UTF-8"),
    ]:
        path.write_bytes(content)
        with pytest.raises(cabida.InvalidRequest, match=cause):
            gate.split(path)
