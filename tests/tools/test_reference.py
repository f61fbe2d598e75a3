"""The reference is what the code says, and nothing public lacks a description."""

from typing import Annotated

import pytest
import typer

from cabida.config.section import Section
from cabida.contracts.rulebook import KINDS
from tools import reference


def test_the_pages_are_those_that_the_code_gives():
    """If this fails, run `python -m tools.reference`."""
    stored = {page.name: page.read_text(encoding="utf-8") for page in reference.FOLDER.iterdir()}

    assert stored == reference.pages()


class Lamp(Section):
    """A section, and a public class."""

    watts: int = 40
    """How bright it is."""
    colour: str = "white"


def test_a_key_needs_a_description():
    with pytest.raises(reference.Undescribed, match=r"lamp\.colour"):
        list(reference.key_sections(Lamp, "lamp."))


def test_a_public_name_needs_a_description():
    with pytest.raises(reference.Undescribed, match=r"Lamp\.colour"):
        list(reference.name_sections("Lamp", Lamp))


def test_a_flag_needs_a_description():
    app = typer.Typer()

    @app.command()
    def light(dim: Annotated[bool, typer.Option("--dim")] = False):
        """Light it."""

    with pytest.raises(reference.Undescribed, match="light --dim"):
        list(reference.command_sections("light", typer.main.get_command(app)))


def test_a_rule_needs_a_description(monkeypatch):
    monkeypatch.setitem(KINDS, "rhymes_with", KINDS["pattern"])

    with pytest.raises(reference.Undescribed, match="rhymes_with"):
        list(reference.rules_page())
