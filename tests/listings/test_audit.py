"""`cabida check` across a shop. The listings are invented, in the form of Etsy's export."""

import csv
import json
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cabida.config.contract_files import load_contract
from cabida.listings.checks import Audit
from cabida.listings.repeats import find_repeats
from tests.support.gateway import cli
from tests.support.listings.samples import TAGS, listing

pytestmark = pytest.mark.slow
HEADINGS = {
    "english": ("TITLE,DESCRIPTION,PRICE,CURRENCY_CODE,QUANTITY,TAGS,MATERIALS", "IMAGE"),
    "french": ("TITRE,DESCRIPTION,PRIX,CODE_DEVISE,QUANTITÉ,TAGS,MATÉRIAUX", "IMAGE "),
    "german": ("TITEL,BESCHREIBUNG,PREIS,WÄHRUNGSCODE,STÜCKZAHL,TAGS,MATERIALIEN", "BILD"),
}
SHOP = [
    ("St. Ives Harbour", "<b>A stunning</b> print [[new]]", "wall_art,sailor&#39;s_gift"),
    ("st. ives  harbour", "No tags at all", ""),
    ("Only $5", "Text", "fox"),
    ("Many tags", "Text", ",".join("abcdefghijklmn")),
    ("No description", "", "owl"),
    ("Fox &amp; Owl &amp; Hare", "Text", "8.5x11_print"),
]


def audit(tmp_path, language, *flags):
    first, image = HEADINGS[language]
    header = [*first.split(","), *(f"{image}{number}" for number in range(1, 11)), "SKU"]
    with (tmp_path / "shop.csv").open("w", newline="", encoding="utf-8") as file:
        listed = ([title, text, "9.5", "USD", "1", tags] for title, text, tags in SHOP)
        csv.writer(file).writerows([header, *listed])
    return cli("check", "etsy", "shop.csv", "--audit", *flags, cwd=tmp_path)


@pytest.mark.parametrize("language", HEADINGS)
def test_an_audit_fails_only_what_etsy_refuses(tmp_path, language):
    done = audit(tmp_path, language, "--json")

    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert [[error["rule"] for error in each["errors"]] for each in results] == [
        [],
        [],
        ["forbidden_chars", "allowed_categories"],
        ["max_items"],
        ["required"],
        ["once_only_chars", "allowed_categories_per_tag"],
    ]
    warned = [{warning["rule"] for warning in each["warnings"]} for each in results]
    assert warned[0] == set()
    assert ["repeated_title" in each for each in warned[:2]] == [False, True]
    assert (done.returncode, "no alt_text" in done.stderr) == (1, False)


def test_an_audit_ends_with_what_to_mend_first(tmp_path):
    summary = audit(tmp_path, "english").stdout.partition("What to mend first:\n")[2].splitlines()

    assert [line.split()[1] for line in summary[:7]] == ["refused"] * 6 + ["advice"]
    assert "1 listing: row 3" in summary[6]


@pytest.mark.parametrize(
    ("title", "rules"),
    [
        ("Red Fox Linocut Print, Winter Woodland Scene, A3", []),
        ("Fox in the Snow in the Style of a Woodcut, Free Spirit", []),
        (
            "Owl Print Owl Art Owl Poster Sale Free Shipping",
            ["max_word_repeats", "forbidden_pattern"],
        ),
        ("Perfect Gift for Mum", ["forbidden_pattern"]),
        (" ".join("abcdefghijklmn"), []),
        (" ".join("abcdefghijklmno"), ["max_words"]),
    ],
)
def test_an_audit_gives_etsys_advice_on_titles_and_none_of_ours(title, rules):
    outcome = Audit(load_contract("etsy")).check({"title": title}, date(2026, 12, 31))

    assert (outcome.status, [each.rule for each in outcome.warnings]) == ("valid", rules)


def test_a_plain_check_warns_of_repeats_too(tmp_path):
    (tmp_path / "two.json").write_text(json.dumps([listing(), listing()]))

    done = cli("check", "etsy", "two.json", cwd=tmp_path)

    assert (done.returncode, done.stdout.count("repeats the title of item 1")) == (0, 1)
    assert "13 tags are the same as those of item 1" in done.stdout


@pytest.mark.parametrize(("shared", "warned"), [(11, True), (10, False)])
def test_nearly_all_is_eleven_tags_of_thirteen(shared, warned):
    others = [*TAGS[:shared], *"xyz"][:13]

    assert bool(find_repeats([("a", {"tags": TAGS}), ("b", {"tags": others})])[1]) == warned


@given(st.lists(st.sets(st.sampled_from("abcdefgh")), max_size=12))
def test_near_twins_are_those_that_comparing_every_pair_finds(shop):
    def alike(one, other):
        return len(one) >= 4 and 5 * len(one & other) >= 4 * max(len(one), len(other))

    found = find_repeats([("", {"tags": sorted(tags)}) for tags in shop])

    expected = [any(alike(tags, each) for each in shop[:at]) for at, tags in enumerate(shop)]
    assert list(map(bool, found)) == expected
