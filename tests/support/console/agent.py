"""A caller that keeps a history, and what is then said of its conversation."""

import html
import re

from cabida.client.async_client import open_ledger
from cabida.config.loader import load_config
from cabida.insights.growth import read_growth
from tests.support.console.story import id_of
from tests.support.requests import system, tool_turn, user, words

OPENING = [system("You are a build assistant."), user("Why did the build fail?")]


class Agent:
    def __init__(self, gateway, name="job", opening=OPENING, **fields):
        self.gateway, self.name, self.fields = gateway, name, fields
        self.messages, self.sent = list(opening), []

    def send(self, messages=None, **fields):
        headers = {"x_cabida_conversation": self.name} if self.name else {}
        body = {"messages": messages or self.messages, **self.fields, **fields}
        reply = self.gateway.chat(body, **headers)
        self.sent.append(id_of(reply))
        return reply

    def add(self, size=20, tool="read_file"):
        number = f"{len(self.sent)}_{len(self.messages)}"
        self.messages += tool_turn({f"call{number}": f"{number} {words(size)}"}, tool)

    def turn(self, size=20, tool="read_file"):
        self.add(size, tool)
        return self.send()

    def until(self, number):
        while len(self.sent) < number:
            self.turn()

    def growth(self, **options):
        config = load_config(self.gateway.config)
        ledger = open_ledger(config)
        try:
            name = ledger.get(self.sent[-1]).conversation
            return read_growth(ledger, name, config, **options)
        finally:
            ledger.database.close()


def text_of(reply):
    """A page's words, without its markup."""
    return " ".join(
        html.unescape(re.sub(r"</?(bdi|a|strong)\b[^>]*>|(<[^>]+>)", _gap, reply.text)).split()
    )


def _gap(tag):
    return " " if tag[2] else ""
