from datetime import date

import pytest

from cabida.wire.codecs import parse_request
from tests.support.counting import counters


@pytest.fixture(scope="session")
def counter(vocabulary):
    vocabulary("o200k_base")
    return counters.hosted


@pytest.fixture(scope="session")
def count(counter):
    """Count a body for a model's name or with a given counter. Text stands for a user message."""

    def run(model, content, api="chat", **body):
        turns = [{"role": "user", "content": content}] if isinstance(content, str) else content
        body["input" if api == "responses" else "messages"] = turns
        request = parse_request(api, {"model": "m", "max_tokens": 16, **body})
        chosen = counter(model) if isinstance(model, str) else model
        return chosen.count(request, date(2026, 12, 25))

    return run
