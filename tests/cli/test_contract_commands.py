import csv
import io
import json
from pathlib import Path

import pytest
import time_machine

from tests.support.contracts import SHORT_FORM, TAGS, listing

ROWS = [listing(), listing(title="Fox; 5 €")]


def sheet(rows=ROWS, header=None, tags=", ".join, **dialect):
    text = io.StringIO()
    writer = csv.writer(text, **dialect)
    writer.writerow(header or rows[0])
    writer.writerows((row | {"tags": tags(row["tags"])}).values() for row in rows)
    return text.getvalue()


def exported(tags):
    return ",".join(tags).replace(" ", "_")


FILES = {
    "a.json": json.dumps(ROWS, indent=2),
    "a.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS)),
    "fenced.txt": f"```json\n{json.dumps(ROWS, indent=2)}\n```\n",
    "lines.txt": "\n".join(map(json.dumps, ROWS)),
    "a.csv": sheet(),
    "fenced.csv": f"```csv\n{sheet()}```",
    "crlf.csv": "\ufeff" + sheet(lineterminator="\n").replace("\n", "\r\n"),
    "semicolons.csv": "sep=;\n" + sheet(delimiter=";"),
    "tabs.tsv": sheet(delimiter="\t"),
    "titled.csv": "My listings,,,\n\n" + sheet() + ",,,\n",
    "header.csv": sheet(header=["TITLE", " Tags ", "Description", "Alt Text"]),
    "export.csv": sheet(tags=exported),
    "json-cells.csv": sheet(tags=json.dumps),
    "line-cells.csv": sheet(tags="\n".join),
}


@pytest.mark.parametrize("name", FILES)
def test_every_way_of_saving_gives_the_same_result(cli, name):
    Path(name).write_bytes(FILES[name].encode())

    first, second = cli("check", "etsy", name, "--json").results

    assert cli.status == 1
    assert (first["status"], first["attempts"], first["output"]["tags"]) == ("valid", 0, TAGS)
    assert first["output"]["description"].startswith("A fox pauses among birches.\n\nPaper:")
    assert [error["rule"] for error in second["errors"]] == ["allowed_categories"]


def test_exit_status_follows_the_verdict(cli, monkeypatch):
    for changes, status in [({}, 0), ({"tags": []}, 1), ({"stop_reason": "A brand"}, 1)]:
        data = json.dumps(listing(**changes)).encode()
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))

        assert cli("check", "etsy", "-").status == status


def test_a_bad_line_does_not_stop_the_rest(cli):
    Path("a.jsonl").write_text(f"{{oops\n{json.dumps(listing())}\n")

    results = cli("check", "etsy", "a.jsonl", "--json").results

    assert [(r["line"], r["status"]) for r in results] == [(1, "invalid"), (2, "valid")]
    assert cli.status == 2


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.json", b"", "is empty"),
        ("a.json", b"[]", "no outputs"),
        ("a.json", b'{\n"title": "a"\n"tags": []}', "line 3"),
        ("a.json", b"[" * 999, "nested"),
        ("a.csv", "title\ncafé".encode("cp1252"), "line 2: this is not UTF-8"),
        ("a.csv", b"Titel,Preis\na,1", "title, tags"),
        ("a.csv", b"title,Title\na,b", "two columns"),
        ("a.csv", b'title,tags\n"a,b\nc,d', "row 2: a quotation mark"),
        ("a.csv", b"title,tags\na,b,c", "3 cells but the header has 2"),
    ],
    ids=range(9),
)
def test_bad_input_names_its_cause(cli, name, data, cause):
    Path(name).write_bytes(data)

    assert cli("check", "etsy", name).status == 2
    assert cause in cli.err + cli.out


def test_etsys_export_has_no_alt_text_and_can_be_checked_in_part(cli):
    row = {"title": listing()["title"], "description": "Fox", "CURRENCY_CODE": "USD", "tags": TAGS}
    Path("a.csv").write_text(sheet([row], tags=exported))

    assert cli("check", "etsy", "a.csv").status == 1
    assert "no alt_text column" in cli.err
    assert cli("check", "etsy", "a.csv", "--only", "title,tags").status == 0
    assert "Did you mean 'title'" in cli("check", "etsy", "a.csv", "--only", "titel").err


def test_cells_take_their_fields_types_and_other_underscores_stay(cli):
    Path("r.yaml").write_text("price: {minimum: 1}\nready: {type: boolean}\ntags: {max_items: 3}")
    Path("a.csv").write_text('price,ready,Tag 1,Tag 2\n1.5,TRUE,a_b,\n"1,5",perhaps,c,d\n')

    first, second = cli("check", "r.yaml", "a.csv", "--json").results

    assert first["output"] == {"price": 1.5, "ready": True, "tags": ["a_b"]}
    assert [error["rule"] for error in second["errors"]] == ["type", "type"]


def test_an_outputs_text_cannot_steer_the_terminal(cli):
    Path("a.json").write_text(json.dumps({"stop_reason": "\x1b[2J[red]x"}))

    assert "\ufffd[2J[red]x" in cli("check", "etsy", "a.json").out


def test_stale_rules_warn_in_check_and_fail_status(cli):
    Path("r.yaml").write_text(SHORT_FORM)
    Path("a.json").write_text(json.dumps(listing()))

    with time_machine.travel("2026-08-10T12:00Z"):
        assert cli("rules", "status", "r.yaml", "--strict").status == 0
        assert cli("check", "r.yaml", "a.json").err == ""
    with time_machine.travel("2026-08-11T12:00Z"):
        assert cli("rules", "status", "r.yaml", "--json").status == 1
        assert cli.results[0]["age_days"] == 31
        assert cli("check", "r.yaml", "a.json").status == 0
        assert "stale" in cli.err


@time_machine.travel("2026-12-26T12:00Z")
def test_copy_then_status_by_configured_name(cli):
    Path("cabida.yaml").write_text("contracts:\n  listing: rules/etsy.md\n")
    Path("paper.txt").write_text("Cotton rag\n")

    assert (
        cli("rules", "copy", "etsy", "rules/", "--block", "PRACTICAL_BLOCK=paper.txt").status == 0
    )
    assert cli("rules", "status", "--json").status == 0
    assert cli.results[0]["placeholders"] == []
    assert cli("rules", "status", "listing", "--strict").status == 1
    assert "1 rule unverified" in cli.out
    assert cli("rules", "copy", "etsy", "rules/").status == 2
