"""What a seller uploads. The headings are those of Vela's, Shopify's and Shop Uploader's files."""

import io

import openpyxl
import pytest

from cabida.config.contract_files import load_contract
from cabida.contracts import Contract
from cabida.core.errors import ConfigError
from cabida.listings.details import PieceDetails, fill_pattern
from cabida.listings.sizes import Size, check_print_sizes, find_sizes, read_sizes
from tests.support.listings.drafts import act, edit, exported, give_template, rows, save_own, stock

VELA = [
    *("Title", "Description", "Category", "Who made it?", "What is it?", "When was it made?"),
    *("Renewal options", "Product type", "Tags", "Materials", "Production partners", "Section"),
    *("Price", "Quantity", "SKU", "Variation 1", "V1 Option", "Variation 2", "V2 Option"),
    *("Var Price", "Var Quantity", "Var SKU", "Var Visibility", "Var Photo", "Shipping profile"),
    *("Weight", "Length", "Width", "Height", "Return policy"),
    *(f"Photo {number}" for number in range(1, 11)),
    *("Video 1", *(f"Digital file {number}" for number in range(1, 6))),
]
SHOPIFY = [
    *("Handle", "Title", "Body (HTML)", "Vendor", "Product Category", "Type", "Tags", "Published"),
    *("Option1 Name", "Option1 Value", "Option2 Name", "Option2 Value", "Variant SKU"),
    *("Variant Grams", "Variant Inventory Tracker", "Variant Inventory Qty", "Variant Price"),
    *("Variant Compare At Price", "Image Src", "Image Position", "Image Alt Text", "Status"),
]


@pytest.fixture
def shop(start):
    gateway = start()
    values = {"price": "24.00", "quantity": "5", "materials": "cotton paper, ink"}
    sizes = "8x10 in = 18.00, A3 = 30.00"
    assert save_own(gateway, PRACTICAL_BLOCK="Matte & flat", sizes=sizes, **values).is_redirect
    gateway.ids = stock(gateway, "Fox", "Owl")
    edit(gateway, gateway.ids[1], "sizes", "A4", part="detail")
    edit(gateway, gateway.ids[1], "price", "19,50 €", part="detail")
    return gateway


def columns(found, *names):
    return [tuple(row[name] for name in names) for row in found]


def test_constants_and_patterns_reach_the_export_and_a_piece_overrides_them(shop):
    assert columns(rows(shop), "price", "quantity", "materials", "sku") == [
        ("18.00", "5", "cotton paper, ink", "p1"),
        ("19.50", "5", "cotton paper, ink", "p2"),
    ]
    assert columns(exported(shop)[0]["sizes"], "size", "price", "sku") == [
        ("8x10 in", "18.00", "p1-8x10-in"),
        ("A3", "30.00", "p1-a3"),
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("price", "1,250"),
        ("price", "1.250"),
        ("price", "-5"),
        ("sizes", "A4 = cheap"),
        ("materials", "100% cotton"),
        ("sizes", "A4 = 20, a4 = 25"),
    ],
)
def test_a_value_that_cannot_be_listed_is_an_error(shop, name, text):
    assert save_own(shop, **{name: text}).status_code == 400
    edit(shop, shop.ids[0], name, text, part="detail")
    give_template(shop, "Title,Price")

    assert [each["status"] for each in exported(shop)] == ["invalid", "valid"]
    assert columns(rows(shop, "filled.csv"), "Title") == [("Owl",)]


@pytest.mark.parametrize("typed", ["$1,250.50", "1.250,50 €", "1\u00a0250,50", "１２５０.50"])
def test_a_price_is_read_as_it_is_typed(typed):
    details = PieceDetails(load_contract("etsy"), {"price": typed}, {})

    assert details.constants()["price"] == "1250.50"


def test_velas_template_is_mapped_once_and_filled(shop):
    give_template(shop, ",".join(VELA) + "\r\nAn example row,to be left out\r\n")
    mapping = {"pattern:3": "I did", "pattern:30": "https://shop.example/{file}.jpg"}
    assert shop.http.post("/drafts/template/columns", data=mapping).is_redirect
    mistaken = shop.http.post("/drafts/template/columns", data={"pattern:0": "{titel}"})
    assert (mistaken.status_code, 'value="{titel}"' in mistaken.text) == (400, True)
    give_template(shop, ",".join(VELA))

    found = rows(shop, "filled.csv")
    assert list(found[0]) == VELA
    assert columns(found, "Title", "Who made it?", "Price", "SKU", "Photo 1") == [
        ("Fox", "I did", "18.00", "p1", "https://shop.example/p1.jpg"),
        ("", "", "", "", ""),
        ("Owl", "I did", "19.50", "p2", "https://shop.example/p2.jpg"),
    ]
    assert columns(found, "Variation 1", "V1 Option", "Var Price", "Var Quantity", "Var SKU") == [
        ("Size", "8x10 in", "18.00", "5", "p1-8x10-in"),
        ("Size", "A3", "30.00", "5", "p1-a3"),
        ("Size", "A4", "19.50", "5", "p2-a4"),
    ]


def test_shopifys_template_is_filled_with_sizes_or_without(shop):
    give_template(shop, ",".join(SHOPIFY))
    names = ("Handle", "Title", "Option1 Value", "Variant Price", "Variant Inventory Qty")

    found = rows(shop, "filled.csv")
    assert columns(found, *names)[:2] == [
        ("p1", "Fox", "8x10 in", "18.00", "5"),
        ("p1", "", "A3", "30.00", "5"),
    ]
    assert found[0]["Body (HTML)"].endswith("<br><br>Matte &amp; flat")
    assert found[0]["Image Alt Text"].startswith("A red fox")
    save_own(shop, sizes="")
    assert columns(rows(shop, "filled.csv"), *names)[0] == ("p1", "Fox", "", "24.00", "5")


def test_a_template_keeps_its_delimiter_and_takes_numbered_columns(shop):
    give_template(shop, "\ufeffparent_sku;sku;price;quantity;title;tag_2\n")

    assert [list(each.values()) for each in rows(shop, "filled.csv", ";")[:2]] == [
        ["p1", "p1-8x10-in", "18.00", "5", "Fox", "fox print b 1"],
        ["p1", "p1-a3", "30.00", "5", "Fox", "fox print b 1"],
    ]


@pytest.mark.parametrize(
    ("content", "said"),
    [(b"", "is empty"), (b"PK\x03\x04\xff", "not a workbook"), (b"words", "no header row")],
)
def test_what_is_no_template_is_refused_by_its_cause(start, content, said):
    reply = give_template(start(), content)

    assert (reply.status_code, said in reply.text) == (400, True)


def test_only_the_reviewed_are_exported_on_request(shop):
    act(shop, shop.ids[1], "review", reviewed=True)
    give_template(shop, "title,sku")

    for file in ("export.csv", "filled.csv"):
        assert columns(rows(shop, file, reviewed=1), "title") == [("Owl",)]
    assert len(shop.http.get("/drafts/export.json?reviewed=1").json()) == 1
    assert shop.http.get("/drafts/export.csv?reviewed=perhaps").status_code == 400


@pytest.mark.parametrize("text", ["1984", "- Pines in fog", "=1+1", "{=A1}", "<r>a&</r>"])
def test_xlsx_has_the_text_exactly_and_the_card_owns_up_for_csv(start, text):
    gateway = start()
    stock(gateway, text)

    sheet = openpyxl.load_workbook(io.BytesIO(gateway.http.get("/drafts/export.xlsx").content))
    cell = sheet.active["F2"]
    assert (sheet.active["F1"].value, cell.value, cell.data_type) == ("title", text, "s")
    changed = rows(gateway)[0]["title"] != text
    assert ("apostrophe" in gateway.http.get("/drafts").text) == changed


def test_cards_warn_of_repeats_and_of_too_few_pixels(shop):
    edit(shop, shop.ids[1], "title", " FOX")
    edit(shop, shop.ids[1], "tags", ", ".join(exported(shop)[0]["output"]["tags"][2:]) + ", a, b")

    page = shop.http.get("/drafts").text
    for said in (
        "repeats the title of p1.png",
        "repeats the title of p2.png",
        "11 tags are the same as those of p1.png",
        "Prints up to 2.6 × 3.3 in (6.7 × 8.4 cm) at 300 dpi",
        "8x10 in would be 100 dpi",
    ):
        assert said in page


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("8x10,11x14", [("8x10",), ("11x14",)]),
        ("21,5 x 29,7 cm = 18,50; A3: 30", [("21,5 x 29,7 cm", "18,50"), ("A3", "30")]),
        (
            "8x10 18.00, A3 - $30, 8 x 10 in 18",
            [("8x10", "18.00"), ("A3", "$30"), ("8 x 10 in", "18")],
        ),
        ("Small 12,50 €; A4 framed (40.00)", [("Small", "12,50 €"), ("A4 framed", "40.00")]),
        (
            "8.5 x 11.75, A4 set of 3, A3, 12",
            [("8.5 x 11.75",), ("A4 set of 3",), ("A3",), ("12",)],
        ),
        ("Small 18, Medium 25, Size 8", [("Small", "18"), ("Medium", "25"), ("Size 8",)]),
        ("8x10 (4:5) = 18; A3 (5:7) 20; 2:3", [("8x10 (4:5)", "18"), ("A3 (5:7)", "20"), ("2:3",)]),
        ("8x10:18, A3:30, Large: 40", [("8x10", "18"), ("A3", "30"), ("Large", "40")]),
        ("Small\nLarge,", [("Small",), ("Large",)]),
    ],
)
def test_sizes_are_read_as_they_are_typed(text, sizes):
    assert read_sizes(text) == [Size(*each) for each in sizes]


@pytest.mark.parametrize(
    "pattern", ["{series}-{file}", "{file}_{size}", "{series}/{year}-{file} {size.slug}"]
)
def test_a_blank_part_takes_its_separator_with_it(pattern):
    assert fill_pattern(pattern, {"file": "hare", "size": ""}) == "hare"


@pytest.mark.parametrize(
    ("name", "pixels"),
    [('10" × 8"', (2400, 3000)), ("A4", (3508, 2480)), ("30x40 cm", (3543, 4724))],
)
def test_a_size_warns_only_once_the_pixels_run_short(name, pixels):
    assert not list(check_print_sizes([Size(name)], pixels))
    assert list(check_print_sizes([Size(name)], (pixels[0] - 12, pixels[1])))


def test_sizes_in_the_practical_block_share_their_unit():
    found = find_sizes("Paper: 200 gsm\nSizes: A4, 30x40 or 50 x 70 cm")

    assert [each.name for each in found] == ["A4", "30x40 cm", "50 x 70 cm"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("constants: {title: x}", "already a field"),
        ("constants: {Price: 1}", "small letters"),
        ("patterns:\n  sku: {file}", "in quotes"),
        ("patterns: {sku: '{file.__class__}'}", "not a placeholder"),
    ],
)
def test_a_mistaken_constant_is_refused_with_its_line(text, said):
    with pytest.raises(ConfigError, match=f"line [34]: .*{said}"):
        Contract.parse(f"contract_format: 2\ntitle: {{max_chars: 9}}\n{text}")


def test_in_format_1_constants_is_still_a_field():
    terms = Contract.parse("constants: {max_chars: 9}").terms

    assert ([each.name for each in terms.fields], terms.constants) == (["constants"], ())
