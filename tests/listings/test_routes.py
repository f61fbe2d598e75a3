import csv
import io
import json
import socket

import pytest

from cabida.sheets import escape_cell
from tests.support.contracts import TITLE, listing
from tests.support.gateway import cli, gateway_process
from tests.support.listings.drafts import (
    answer,
    edit,
    exported,
    never,
    png,
    seeing,
    settled,
    upload,
)
from tests.support.processes import eventually
from tests.support.upstream import completion, failure


def test_the_model_gets_one_small_jpeg_and_both_attempts_are_counted(start, upstream):
    upstream.will(answer(title="A $5 print"))
    gateway = start(limits={"body_bytes": 100_000})
    upload(gateway, content=png() + bytes(500_000), notes="Linocut")

    (piece,) = settled(gateway)
    assert (piece["status"], piece["attempts"]) == ("valid", 2)
    assert (piece["input_tokens"], piece["output_tokens"], piece["cost_usd"]) == (2000, 400, 0.006)
    image, text = upstream.calls[0].body["messages"][-1]["content"]
    assert image["image_url"]["url"].startswith("data:image/jpeg;base64,/9j/")
    assert text["text"].endswith("Linocut")
    assert "tools" not in upstream.calls[0].body


@pytest.mark.slow
def test_an_oversized_or_stalled_upload_gets_its_own_card(start):
    gateway = start(drafts={"max_file_bytes": len(png())}, limits={"client_timeout": 1})
    upload(gateway, "large.png", png() + b"x")
    with socket.create_connection(("127.0.0.1", gateway.port)) as slow:
        slow.sendall(
            b"POST /drafts HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 9000\r\n"
            b"Content-Type: multipart/form-data; boundary=b\r\n\r\n--b\r\n"
            b'Content-Disposition: form-data; name="file"; filename="slow.png"\r\n\r\nabc'
        )
        slow.recv(100)
    gateway.http.headers["connection"] = "close"
    upload(gateway)

    large, stalled, fine = settled(gateway)
    assert "max_file_bytes" in large["error"]
    assert "stalled" in stalled["error"]
    assert fine["status"] == "valid"


def test_bad_requests_and_other_sites_are_refused(start):
    gateway = start()
    draft_id, http = upload(gateway), gateway.http
    settled(gateway)

    assert http.delete(f"/drafts/{draft_id}", headers={"origin": "null"}).status_code == 403
    assert http.post("/drafts", json={}).status_code == 400
    assert http.post(f"/drafts/{draft_id}/edit", content="[").status_code == 400
    assert edit(gateway, draft_id, "price", "5").status_code == 400
    assert edit(gateway, "0" * 20, "title", "x").status_code == 404
    assert http.get("/rules", params={"contract": "cabida.yaml"}).status_code == 400
    assert exported(gateway)[0]["output"]["title"] == TITLE


@pytest.mark.slow
def test_a_cancelled_or_failed_second_run_keeps_the_edited_text(start, upstream):
    gateway = start()
    draft_id = upload(gateway)
    settled(gateway)
    edit(gateway, draft_id, "title", "Mine")
    upstream.will(never, failure(400))
    gateway.http.post(f"/drafts/{draft_id}/again", json={})
    eventually(lambda: len(upstream.calls) == 2)
    gateway.http.post(f"/drafts/{draft_id}/cancel")

    assert upstream.abandoned.wait(20)
    assert exported(gateway)[0]["output"]["title"] == "Mine"
    gateway.http.post(f"/drafts/{draft_id}/again", json={})
    (piece,) = settled(gateway)
    assert piece["output"]["title"] == "Mine"
    assert "It failed" in piece["error"]


def test_a_skipped_stop_rule_is_never_forgotten(start, upstream):
    upstream.default = completion(json.dumps(listing()))
    gateway = start()
    draft_id = upload(gateway)

    assert [each["path"] for each in settled(gateway)[0]["errors"]] == ["stop_reason"]
    edit(gateway, draft_id, "title", TITLE)
    assert "stop_reason" in [each["path"] for each in exported(gateway)[0]["warnings"]]


def test_the_deployment_that_takes_images_is_found(start, upstream):
    blind = seeing(upstream, images=False)
    gateway = start(
        deployments={"text": blind, "eyes": seeing(upstream, images=True)},
        routes={"auto": {"deployments": ["text"]}},
    )
    upload(gateway)

    assert settled(gateway)[0]["deployment"] == "eyes"


def test_the_page_says_when_no_model_takes_images(start, upstream):
    gateway = start(deployments={"text": seeing(upstream, images=False)})

    assert "No model here takes images (text)" in gateway.http.get("/drafts").text


def test_the_export_says_which_rows_are_invalid_and_holds_no_formula(start, upstream):
    upstream.will(answer(), answer(title="=1+1 $"), answer(title="=1+1 $"))
    gateway = start()
    for name, content in (("007", None), ("@b.png", None), ("c.txt", b"text")):
        upload(gateway, name, content)
    settled(gateway)
    sheet = gateway.http.get("/drafts/export.csv").content.decode("utf-8-sig")

    good, bad, unread = csv.DictReader(io.StringIO(sheet))
    assert (good["file"], good["status"], good["title"]) == ("'007", "valid", TITLE)
    assert (bad["file"], bad["status"], bad["title"]) == ("'@b.png", "invalid", "'=1+1 $")
    assert bad["errors"].startswith("title: ")
    assert (unread["status"], unread["title"]) == ("failed", "")


def test_only_what_a_spreadsheet_would_convert_is_marked():
    converted = ["=A1", " +1", "-x", "\tx", "1/2", "1e5", "$5", "March 3", "TRUE", "3 pm", "#N/A"]
    assert [escape_cell(cell) for cell in converted] == [f"'{cell}" for cell in converted]
    plain = ["", "8x10 print", "May", "3 foxes", "Fox = friend"]
    assert list(map(escape_cell, plain)) == plain


@pytest.mark.slow
def test_the_own_copy_reaches_old_drafts_and_is_found_again(upstream, tmp_path):
    upstream.default = answer()
    upstream.paths["/v1/models"] = {"data": [{"id": "scripted-model", "max_model_len": 32_000}]}
    with gateway_process(tmp_path, "--upstream", upstream.url) as gateway:
        gateway.config.write_text("# Mine\n")
        upload(gateway)
        assert "[EDIT:" in settled(gateway)[0]["output"]["description"]
        for text in ("Matte paper", "Cotton: 300 gsm\r\nSent flat"):
            assert gateway.http.post("/rules/own", data={"PRACTICAL_BLOCK": text}).is_redirect
        (piece,) = exported(gateway)

    assert piece["output"]["description"].endswith("\n\nCotton: 300 gsm\nSent flat")
    assert (piece["status"], piece["warnings"]) == ("valid", [])
    assert gateway.config.read_text() == "# Mine\ncontracts:\n  etsy: rules/etsy.md\n"
    (tmp_path / "listing.json").write_text(json.dumps(piece["output"]))
    assert cli("check", "etsy", "listing.json", cwd=tmp_path).returncode == 0
