"""The bulk tool's file is right, or says why not."""

import csv
import io
import re
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest
import xlsxwriter

from cabida.config.contract_files import load_contract
from cabida.listings.bulk import load_template, read_template
from cabida.listings.details import PieceDetails, fill_pattern
from cabida.listings.sizes import Size, check_cropping
from cabida.listings.store.drafts import DraftStore
from cabida.store.database import Database
from tests.support.gateway import write_config
from tests.support.listings.drafts import (
    act,
    answer,
    edit,
    give_template,
    never,
    png,
    rows,
    save_own,
    seeing,
    stock,
)

SHOPIFY = (
    "Title,URL handle,Description,Vendor,Product category,Type,Tags,Published on online store,"
    "Status,SKU,Option1 name,Option1 value,Option2 name,Price,Compare-at price,Inventory tracker,"
    "Inventory quantity,Requires shipping,Product image URL,Image alt text,Variant image URL"
)
NAMES = [
    *("fox/print.png", "owl/print.png", "Red Fox.png", "red-fox.png", "red-fox.jpg", "🦊.png"),
    *("हिमालय.png", "cafe\u0301.png", "A very long name for a picture, one.png"),
    "A very long name for a picture, two.png",
]


def test_shopifys_present_template_gets_valid_and_distinct_names(cli, upstream, quickly):
    upstream.default = answer(description="- Fox & owl\n\n[[PRACTICAL_BLOCK]]")
    write_config(Path(), deployments={"v": seeing(upstream)})
    for name in NAMES:
        Path("art", name).parent.mkdir(parents=True, exist_ok=True)
        Path("art", name).write_bytes(png(0, 80))
    sheet = [("file", "sizes", "quantity"), *((name, "8x10 in = 18, A3 = 30", 5) for name in NAMES)]
    with Path("art/facts.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(sheet)
    Path("tool.csv").write_text(SHOPIFY)
    Path("block.txt").write_text("Matte")
    cli("rules", "copy", "etsy", "--block", "PRACTICAL_BLOCK=block.txt")
    export = "draft", "etsy", "art", "--template", "tool.csv", "--export"
    photo = "Product image URL=https://shop.example/my art/{file}.jpg"

    assert cli(*export, "a.csv", "--column", "vendor=Me", "--column", photo).status == 0
    cli(*export, "b.csv", "--stored")

    text = Path("b.csv").read_text(encoding="utf-8")
    assert text == Path("a.csv").read_text(encoding="utf-8")
    found = list(csv.DictReader(io.StringIO(text)))
    first, second = ({key: cell for key, cell in row.items() if cell} for row in found[4:6])
    assert second == {
        "URL handle": "café",
        "Status": "draft",
        "SKU": "café-a3",
        "Price": "30",
        "Option1 name": "Size",
        "Option1 value": "A3",
        "Inventory quantity": "5",
        "Inventory tracker": "shopify",
        "Requires shipping": "TRUE",
    }
    assert (first["Description"], first["Vendor"]) == ("- Fox &amp; owl<br><br>Matte", "Me")
    assert first["Product image URL"] == "https://shop.example/my%20art/caf%C3%A9.jpg"
    handles = {row["URL handle"] for row in found}
    assert {"fox-print", "owl-print", "red-fox", "red-fox-2", "हिमालय"} < handles
    assert len(handles) == len({row["Product image URL"] for row in found[::2]}) == len(NAMES)
    assert len({row["SKU"] for row in found if len(row["SKU"]) <= 32}) == 2 * len(NAMES)
    assert re.fullmatch(r"a-very-long-name-\w{6}-8x10-in", found[0]["SKU"])


def test_a_download_says_what_it_left_out_and_keeps_what_is_run_again(start, upstream):
    gateway = start()
    fox, _, hare, wren = stock(gateway, "Fox", "Owl $", "Hare", "Wren")
    give_template(gateway, "Title,SKU,Description")
    assert rows(gateway, "filled.csv") == []
    assert "Its description still has placeholder text" in gateway.http.get("/drafts").text

    save_own(gateway, PRACTICAL_BLOCK="Matte")
    edit(gateway, hare, "sku", "P1", part="detail")
    edit(gateway, wren, "description", "=1+1 [[PRACTICAL_BLOCK]]")
    upstream.default = never
    act(gateway, fox, "again")

    found = rows(gateway, "filled.csv")
    assert [(row["Title"], row["Description"][:2]) for row in found] == [
        ("Fox", "A "),
        ("Wren", "'="),
    ]
    assert rows(gateway)[0]["title"] == "Fox"
    headers = gateway.http.get("/drafts/filled.csv").headers
    assert "2-left-out" in headers["content-disposition"]
    assert headers["x-cabida-left-out"] == "p2.png, p3.png"
    page = gateway.http.get("/drafts/template").text
    assert "is that of p1.png too" in page and "apostrophe: p4.png" in page


def workbook(*cells):
    saved = io.BytesIO()
    with xlsxwriter.Workbook(saved) as book:
        book.add_worksheet().write_row(0, 0, cells)
    return saved.getvalue()


def test_choices_outlast_other_templates_and_guesses_do_not(start):
    gateway = start()
    stock(gateway, "Fox")
    save_own(gateway, PRACTICAL_BLOCK="Matte")
    give_template(gateway, "Who made it?,Description")
    gateway.http.post("/drafts/template/columns", data={"pattern:0": "I did"})
    give_template(gateway, workbook("URL handle", "Description"))
    assert "<br>" in rows(gateway, "filled.csv")[0]["Description"]

    give_template(gateway, "Who made it?,Description")

    (row,) = rows(gateway, "filled.csv")
    assert (row["Who made it?"], "<br>" in row["Description"]) == ("I did", False)


def test_a_shopify_template_with_no_status_publishes_nothing():
    template = read_template(b"Handle,Body (HTML),Published", "t.csv", load_contract("etsy"))

    assert template.columns[2].pattern == "FALSE"


@pytest.mark.parametrize(
    ("name", "inside", "outside"),
    [
        ("price", "0.20", "0.19"),
        ("sizes", "A4 = 0.20", "A4 = 0.19"),
        ("quantity", "999", "1000"),
        ("quantity", "1", "-5"),
        ("sku", "x" * 32, "x" * 33),
    ],
)
def test_etsys_limits_on_details_hold_on_both_sides(name, inside, outside):
    def faults(text):
        details = PieceDetails(load_contract("etsy"), {name: text}, {"file": "fox"})
        return [each.path for each in details.findings(date(2026, 12, 31))]

    assert (faults(inside), faults(outside)) == ([], [name])


def test_an_address_of_a_picture_that_a_set_lacks_is_blank():
    addresses = (f"https://a.example/{{files.{n}}}.jpg" for n in (2, 3))

    filled = [fill_pattern(each, {"files": "a\nb #1"}) for each in addresses]

    assert filled == ["https://a.example/b%20%231.jpg", ""]


def test_a_size_that_would_crop_much_of_the_picture_is_warned_of():
    (warning,) = check_cropping([Size("8x10"), Size("12x36 in")], (9000, 3000))

    assert warning.message == "The picture is landscape, about 3:1: 8x10 would crop 58% of it."
    assert not list(check_cropping([Size("8x10"), Size("A4")], (2000, 3000)))


def test_an_earlier_releases_wrong_guesses_for_shopify_are_replaced(tmp_path):
    cells = [("Title", "{title}"), ("URL handle", ""), ("Vendor", "Me")]
    columns = [{"heading": heading, "pattern": text, "rows": "every"} for heading, text in cells]
    saved = {"name": "t.csv", "columns": columns, "above": [], "delimiter": ",", "mark": False}
    with closing(Database(f"sqlite:///{tmp_path}/cabida.db")) as database:
        store = DraftStore(database)
        store.save_template("etsy", saved)
        template = load_template(store, "etsy", load_contract("etsy"))

    found = [(column.pattern, column.rows) for column in template.columns]
    assert found == [("{title}", "first"), ("{file.slug}", "every"), ("Me", "every")]
