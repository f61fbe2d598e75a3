"""What this package adds to `cabida check`: a shop's export, repeats among listings, the audit."""

from cabida.listings.checks.audit import Audit
from cabida.listings.checks.shop_sheet import ShopSheet
from cabida.listings.products import recognise_product
from cabida.listings.repeats import find_repeats

__all__ = ["Audit", "ShopSheet", "find_repeats", "recognise_product"]
