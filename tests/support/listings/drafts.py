"""What the tests of the workbench share."""

import asyncio
import csv
import io
import re
from contextlib import closing

from cabida.client.async_client import open_ledger
from cabida.config.loader import load_config
from cabida.contracts import Outcome
from cabida.listings.store.drafts import DraftStore
from cabida.listings.store.rows import Draft, DraftRun
from cabida.listings.writer import NO_USAGE
from tests.support.listings.samples import TAGS, listing
from tests.support.listings.workbench import answer, exported, png, seeing, settled, upload

__all__ = ["answer", "exported", "never", "once", "png", "seeing", "settled", "upload"]


def act(gateway, draft_id, action, **body):
    return gateway.http.post(f"/drafts/{draft_id}/{action}", json=body)


def edit(gateway, draft_id, field, text, **more):
    return act(gateway, draft_id, "edit", field=field, text=text, **more)


def versions(gateway, draft_id):
    html = gateway.http.get(f"/drafts/{draft_id}/versions").json()["html"]
    return re.findall(r'data-version="(\w+)"', html)


def rows(gateway, file="export.csv", delimiter=",", **query):
    sheet = gateway.http.get(f"/drafts/{file}", params=query).content.decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(sheet, newline=""), delimiter=delimiter))


def give_template(gateway, content):
    return gateway.http.post("/drafts/template", files={"file": ("tool.csv", content)})


def save_own(gateway, **values):
    return gateway.http.post("/rules/own", data=values)


def stock(gateway, *titles, first=1):
    """Drafts put straight in the store, where a test needs cards and no picture is looked at."""
    with closing(open_ledger(load_config(gateway.config)).database) as database:
        ids, original = [], "PNG, 800 × 1,000 pixels"
        for number, title in enumerate(titles, first):
            output = listing(title=title, tags=[f"{tag} {number}" for tag in TAGS])
            outcome = Outcome(status="valid", output=output, attempts=1).to_json()
            draft = Draft(contract="etsy", file=f"p{number}.png", original=original)
            ids.append(
                DraftStore(database)
                .record(draft, [png()], DraftRun(outcome=outcome, usage=NO_USAGE))
                .id
            )
        return ids


async def never(seen):
    await asyncio.Event().wait()


def once(event, reply):
    async def wait(seen):
        while not event.is_set():
            await asyncio.sleep(0.02)
        return reply

    return wait


def told(call):
    """The text that a call gave the model, and how many images went with it."""
    *images, text = call.body["messages"][-1]["content"]
    return text["text"], len(images)
