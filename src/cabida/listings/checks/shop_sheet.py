"""Reads Etsy's export of a shop, which differs from other CSV files in three ways."""

import html
import re
from functools import cached_property

from cabida.cli.output_files import OutputEntry
from cabida.cli.output_sheet import Sheet
from cabida.contracts.terms import Field
from cabida.contracts.validator import find_violations
from cabida.sheets import heading_key

# Etsy's export, known by these columns, writes the spaces in these lists as underscores.
_ETSY_COLUMNS = {"currencycode", "image1"}
_ETSY_LISTS = {"tags", "materials"}
# It translates its headings, but keeps their order, with ten numbered images after these.
_ETSY_ORDER = ["title", "description", "price", "currency_code", "quantity", "tags", "materials"]
_ENTITY = re.compile(r"&(?:#\d{1,7}|#x[0-9a-fA-F]{1,6}|[A-Za-z]\w{1,30});")


class ShopSheet(Sheet):
    """A sheet that undoes the export's translated headings, HTML entities and underscores."""

    @cached_property
    def _is_export(self) -> bool:
        return not _ETSY_COLUMNS.isdisjoint(map(heading_key, self._header))

    def _read_header(self, row: list[str]) -> list[str]:
        images = [heading_key(heading) for heading in row[len(_ETSY_ORDER) :][:10]]
        stem = images[0].removesuffix("1") if images else ""
        translated = images == [f"{stem}{number}" for number in range(1, 11)]
        # Another sheet may have ten images there too, but with its fields in other places.
        keys = enumerate(map(heading_key, row[: len(_ETSY_ORDER)]))
        moved = any(key in _ETSY_ORDER and key != _ETSY_ORDER[at] for at, key in keys)
        return _ETSY_ORDER + row[len(_ETSY_ORDER) :] if translated and not moved else row

    def _read_row(self, number: int, row: list[str]) -> OutputEntry:
        if self._is_export:
            row = [_ENTITY.sub(lambda found: html.unescape(found[0]), cell) for cell in row]
        return super()._read_row(number, row)

    def _split_list(self, item: Field, cell: str) -> list[str]:
        items = super()._split_list(item, cell)
        if "_" in cell and self._underscores_are_spaces(item, items):
            self.remarks.add(
                "underscores in lists were read as spaces, as Etsy's export writes them."
            )
            return [text.replace("_", " ") for text in items]
        return items

    def _underscores_are_spaces(self, item: Field, items: list[str]) -> bool:
        if heading_key(item.name) not in _ETSY_LISTS or any(" " in text for text in items):
            return False
        # An export cut down to a few columns is still one, if no real tag could be spelt so.
        allow_lists = (rule for rule in item.rules if rule.kind == "allowed_categories")
        return self._is_export or any(find_violations(rule, "_") for rule in allow_lists)
