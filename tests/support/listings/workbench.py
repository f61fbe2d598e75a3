"""Drive the workbench of a running gateway, with a scripted model behind it."""

import json
from functools import cache

from tests.support.listings.artwork import landscape
from tests.support.listings.samples import listing
from tests.support.processes import eventually
from tests.support.upstream import completion


@cache
def png(number=0, width=800):
    return landscape(number, width, width * 5 // 4).pngsave_buffer()


def seeing(upstream, **settings):
    return {
        "base_url": upstream.url,
        "model": "scripted-model",
        "served_context_window": 32_000,
        "price": {"input": 1, "output": 10},
        **settings,
    }


def answer(**changes):
    text = json.dumps({"stop_reason": None} | listing(**changes))
    return completion(text, prompt_tokens=1000, completion_tokens=200)


def upload(gateway, name="dusk.png", content=None, contract="etsy", **form):
    files = {"file": (name, png() if content is None else content)}
    reply = gateway.http.post("/drafts", params={"contract": contract}, data=form, files=files)
    assert reply.status_code == 200, reply.text
    return reply.json()["id"]


def exported(gateway, contract="etsy"):
    return gateway.http.get("/drafts/export.json", params={"contract": contract}).json()


def settled(gateway, contract="etsy", seconds=30):
    def finished():
        pieces = exported(gateway, contract)
        return all(each["status"] not in ("queued", "running") for each in pieces) and pieces

    return eventually(finished, seconds)
