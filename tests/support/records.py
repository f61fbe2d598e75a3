"""Ledger records, made without a gateway."""

import time

from cabida.core.count import COMPONENTS
from cabida.store.records import Record, new_id

NOW = int(time.time() * 1000)


def record(second, tokens=100, **fields):
    at = NOW - 1_000_000 + second * 1000
    usual = {
        "status": "answered",
        "deployment": "local",
        "conversation": "chat",
        "input_tokens": tokens,
        "upper_bound": tokens,
        "input_limit": 1000,
        "components": dict.fromkeys(COMPONENTS, 0) | {"history": tokens or 0},
    }
    return Record(id=new_id(at * 1000), at=at, **(usual | fields))


def written(ledger, *records):
    ledger.append([(each, None) for each in records])
    return [each.id for each in records]
