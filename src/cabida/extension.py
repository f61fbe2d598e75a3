"""The one hook through which the command line and the gateway reach the seller's application.

That package imports them, so they cannot import it. They load the part that they need by name,
which also keeps one command from paying to import the rest.
"""

from importlib import import_module
from types import ModuleType
from typing import Literal

_PACKAGE = "cabida.listings"


def load_extension(part: Literal["commands", "checks", "pages"]) -> ModuleType:
    """Import one part of the application.

    `commands` has `COMMANDS`, a summary by name, and a module of each name with its Typer `app`.
    `checks` has what it adds to `cabida check`: `ShopSheet`, `find_repeats`,
    `recognise_product` and `Audit`.
    `pages` has `mount(app)`, which adds its routes and its worker to the gateway.
    """
    return import_module(f"{_PACKAGE}.{part}")
