"""Contracts and outputs that the tests share."""

import json
import sys
from datetime import date

from cabida.cli.main import main
from cabida.contracts import Contract
from tests.support.listings.samples import TAGS as TAGS
from tests.support.listings.samples import TITLE as TITLE
from tests.support.listings.samples import listing as listing

TODAY = date(2026, 7, 12)

SHORT_FORM = """\
verified_date: "2026-07-11"
title:
  max_chars: 140
  forbidden_chars: ["$", "^", "`", ".", "°"]
  max_allcaps_words: 3
tags:
  count: 13
  max_chars_per_tag: 20
  allow_duplicates: false
alt_text:
  max_chars: 250
"""


def broken(findings):
    return [(finding.path, finding.rule) for finding in findings]


def errors_in(rules, output):
    return Contract.parse(rules).check(output, TODAY).errors


class Cli:
    """Runs the real entry point in this process."""

    def __init__(self, monkeypatch, capsys):
        self._monkeypatch, self._capsys = monkeypatch, capsys

    def __call__(self, *arguments):
        self._monkeypatch.setattr(sys, "argv", ["cabida", *map(str, arguments)])
        try:
            main()
        except SystemExit as stop:
            self.status = stop.code
        self.out, self.err = self._capsys.readouterr()
        return self

    @property
    def results(self):
        return [json.loads(line) for line in self.out.splitlines()]
