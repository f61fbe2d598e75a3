import csv
from pathlib import Path

import pytest

CONTRACT = """\
name: {type: string}
price: {type: number, maximum: 100, required: false}
sizes: {items: {type: number}, required: false}
counts: {items: {type: integer}, required: false}
"""


@pytest.fixture
def check(cli):
    """The results for one column's cells."""

    def checked(delimiter, column, *cells, flags=()):
        Path("r.yaml").write_text(CONTRACT)
        with Path("a.csv").open("w", newline="", encoding="utf-8") as file:
            rows = [("name", column), *(("Print", cell) for cell in cells)]
            csv.writer(file, delimiter=delimiter).writerows(rows)
        return cli("check", "r.yaml", "a.csv", "--json", *flags).results

    return checked


@pytest.mark.parametrize(
    ("delimiter", "column", "meanings"),
    [
        (";", "price", {"12,50": 12.5, "1.999": 1999, "1,999": 1.999, "-0,125": -0.125}),
        (";", "price", {"12.50": 12.5, "1.999": 1.999, "1,999": 1999}),
        (";", "price", {"1.234,50": 1234.5, "1\xa0234,50": 1234.5, "1.234.567": 1234567}),
        ("\t", "price", {"1'234.50": 1234.5, "1 999": 1999, "\u22122": -2, "1,5E+03": 1500}),
        (",", "price", {"12,50": 12.5, "1.999": 1999}),
        (",", "price", {"1.999": 1.999, "1.000": 1, "7": 7}),
        (",", "price", {"1,234.50": 1234.5, "1,999": 1999, ".5": 0.5, "+3": 3}),
        (";", "price", {"12,50\xa0€": 12.5, "€ 1.999": 1999, "-£3": -3, "\uff11\uff12": 12}),
        (";", "sizes", {"12,50; 13": [12.5, 13], "12,50": [12.5], "1.999": [1999]}),
        (";", "sizes", {"12,50, 13,25": [12.5, 13.25], "[12, 50]": [12, 50], "1,2,3": [1, 2, 3]}),
        (";", "sizes", {"12, 50": [12, 50], "1.5,2.5": [1.5, 2.5]}),
        (";", "counts", {"8,10": [8, 10], "1 000|2 000": [1000, 2000]}),
        (",", "sizes", {"8,10": [8, 10], "100,200": [100, 200], "1, 2,3": [1, 2, 3]}),
        (";", "Size 1", {"12,50": [12.5], "1.999": [1999]}),
    ],
)
def test_numbers_are_read_as_their_sheet_means_them(check, delimiter, column, meanings):
    field = column.lower().replace(" 1", "s")

    results = check(delimiter, column, *meanings)

    assert [each["output"][field] for each in results] == list(meanings.values())


@pytest.mark.parametrize(
    ("delimiter", "column", "cells", "cause"),
    [
        (";", "price", ["1.999"], "could be 1999, or 1.999 with three decimals"),
        ("\t", "price", ["1.999", "7"], "ambiguous"),
        (",", "price", ["1,999"], "Write 1999 with no thousands separator, or 1,9990"),
        (";", "price", ["1.999", "1,5", "1.5"], "ambiguous"),
        (",", "price", ["1,5", "1.5"], "decimal comma"),
        (";", "price", ["1,2,3"], "not a number"),
        (";", "price", ["12€50"], "not a number"),
        (";", "price", ["1e999"], "not a number"),
        (";", "sizes", ["12,50"], "a list, or one number with a decimal comma"),
        (";", "sizes", ["5; 1.999"], "'1.999' is ambiguous"),
        (",", "sizes", ["1,999.50"], "thousands separator"),
        (",", "counts", ["1,999"], "as [1999]"),
        (";", "Size 1", ["1.999"], "ambiguous"),
    ],
)
def test_a_doubtful_number_is_not_guessed(check, delimiter, column, cells, cause):
    (error,) = check(delimiter, column, *cells)[0]["errors"]

    assert cause in error["message"]


def test_a_thousand_is_held_to_its_limit(check):
    cheap, dear = check(";", "price", "12,50", "1.999")

    assert (cheap["errors"], [each["rule"] for each in dear["errors"]]) == ([], ["maximum"])


def test_a_doubt_in_a_column_that_is_not_checked_is_no_fault(check):
    assert check(";", "price", "1.999", flags=("--only", "name"))[0]["errors"] == []
