"""Guesses what goes in each column of a bulk tool's template, from the headings."""

import re
from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from cabida.contracts import Contract
from cabida.contracts.constants import PIECE_NAMES
from cabida.listings.fields import column_names
from cabida.sheets import heading_key

Rows: TypeAlias = Literal["first", "every", "sizes", "stocked"]
ROWS: dict[Rows, str] = {
    "first": "The listing's first row",
    "every": "Every row",
    "sizes": "Every row, if there are sizes",
    "stocked": "Every row, if there is a quantity",
}
_VARIANT = re.compile(r"var(?:iant)?(price|sku|quantity|inventoryqty)")
_SYNONYMS = {"inventoryqty": "quantity", "qty": "quantity", "imagealttext": "alttext"}
# By heading. These are Vela's, Shopify's and Shop Uploader's names.
_KNOWN: dict[str, tuple[str, Rows]] = {
    "handle": ("{file.slug}", "every"),
    "parentsku": ("{file.slug}", "sizes"),
    "variation1": ("Size", "sizes"),
    "option1name": ("Size", "sizes"),
    "v1option": ("{size}", "sizes"),
    "option1value": ("{size}", "sizes"),
    "size": ("{size}", "sizes"),
    "varvisibility": ("On", "sizes"),
    "bodyhtml": ("{description.html}", "first"),
}
# Shopify's present headings, and then its earlier ones. A column that is not here is the listing's.
_SHOPIFY: dict[str, tuple[str, Rows]] = {
    "urlhandle": ("{file.slug}", "every"),
    "description": ("{description.html}", "first"),
    # Left blank, it would publish the product.
    "status": ("draft", "every"),
    "sku": ("{sku}", "every"),
    "price": ("{price}", "every"),
    "inventoryquantity": ("{quantity}", "every"),
    # Shopify ignores a quantity that it is not told to track.
    "inventorytracker": ("shopify", "stocked"),
    "continuesellingwhenoutofstock": ("deny", "every"),
    "requiresshipping": ("{requires_shipping}", "every"),
    "fulfillmentservice": ("manual", "every"),
    "variantinventorytracker": ("shopify", "stocked"),
    "variantinventorypolicy": ("deny", "every"),
    "variantrequiresshipping": ("{requires_shipping}", "every"),
    "variantfulfillmentservice": ("manual", "every"),
}
_SHOPIFY_MARKS = {"urlhandle", "bodyhtml"}
_PUBLISHED = ("published", "publishedononlinestore")


class BulkColumn(Struct, frozen=True):
    heading: str
    pattern: str = ""
    rows: Rows = "first"


def known_names(contract: Contract) -> list[str]:
    names = [*column_names(contract), *PIECE_NAMES, "files", "requires_shipping"]
    return list(dict.fromkeys(names))


def guess_columns(headings: Sequence[str], contract: Contract) -> list[BulkColumn]:
    names = {heading_key(known): known for known in known_names(contract)}
    keys = set(map(heading_key, headings))
    known = _KNOWN
    # Where some columns are for each size, the rest fill only a listing's first row.
    varying = any(map(_VARIANT.match, keys))
    if keys & _SHOPIFY_MARKS:
        unpublished: dict[str, tuple[str, Rows]] = dict.fromkeys(_PUBLISHED, ("FALSE", "first"))
        known = _KNOWN | _SHOPIFY | ({} if "status" in keys else unpublished)
        varying = True
    return [
        BulkColumn(heading, *known[key])
        if (key := heading_key(heading)) in known
        else _guess_by_name(heading, names, "first" if varying else "every")
        for heading in headings
    ]


def _guess_by_name(heading: str, names: dict[str, str], rows: Rows) -> BulkColumn:
    key = heading_key(heading)
    if variant := _VARIANT.fullmatch(key):
        # Shopify has no other column for a price. Vela has, and leaves these for sizes.
        rows = "every" if key.startswith("variant") else "sizes"
        key = variant[1]
    if name := names.get(_SYNONYMS.get(key, key)):
        return BulkColumn(heading, f"{{{name}}}", rows)
    numbered = re.fullmatch(r"(\D+)([1-9]\d?)", key)
    if numbered and (name := names.get(f"{numbered[1]}s")):
        return BulkColumn(heading, f"{{{name}.{numbered[2]}}}", rows)
    return BulkColumn(heading, "", rows)
