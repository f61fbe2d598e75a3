"""A tool loop with reasoning and parallel calls moves between every two providers."""

import json
import re
from itertools import pairwise, product

import pytest

from tests.support.callers import CALLERS, sdk_client, weather
from tests.support.gateway import gateway
from tests.support.providers.roster import MOVING
from tests.support.providers.strict import FORECAST, ROUNDS, without
from tests.support.replies import APIS, api_of, results_in

CAP = 2048
SMALL_WINDOW = 6000
PADDING = " and dry" * 1500
NAMES = list(MOVING)
# Each is left once and joined once, for another provider's.
NEIGHBOURS = list(zip(NAMES, NAMES[2:] + NAMES[:2], strict=True))
ENCRYPTING = {"astra", "azure", "xai"}
FOREIGN_REASONING = re.compile("encrypted.content|Item with id 'rs_")

# Mistral's content is a list, where the SDK declares a string.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")]


@pytest.fixture(scope="module")
def clients(running, tmp_path_factory):
    deployments = {name: running.deployment(name) for name in MOVING}
    routes = {}
    for first, second in NEIGHBOURS:
        small = f"small-{first}"
        deployments[small] = running.deployment(first, served_context_window=SMALL_WINDOW)
        in_order = {"strategy": "priority", "sticky": False}
        routes[f"{first}-or-{second}"] = in_order | {"deployments": [first, second]}
        routes[f"{small}-or-{second}"] = in_order | {"deployments": [small, second]}
    folder = tmp_path_factory.mktemp("moving")
    with gateway(folder, deployments=deployments, routes=routes) as served:
        yield {api: sdk_client(api, f"{served.url}/v1", max_retries=0) for api in APIS}


@pytest.fixture
def loop(clients, providers, api, stream, first, second):
    return Loop(clients, providers, api, stream, (first, second))


def reasoning(api, stream):
    if api == "chat":
        return {"reasoning_effort": "medium"}
    if api == "messages":
        return {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    # Agents stream and keep their own history. Scripts leave it to be stored.
    unstored = {"store": False, "include": ["reasoning.encrypted_content"]} if stream else {}
    return {"reasoning": {"effort": "medium", "summary": "auto"}} | unstored


class Loop:
    """The caller sends back whatever it was given."""

    def __init__(self, clients, providers, api, stream, names):
        self._caller = CALLERS[api](clients[api], stream=stream, tools=True, cap=CAP)
        self._providers, self._fields = providers, reasoning(api, stream)
        self.heard, self.sent = [], []
        # Nothing in a Responses item says whose it is, so only a refusal shows it to be another's.
        self.learns_by_refusal = api == "responses" and len(ENCRYPTING & set(names)) == 2

    def turn(self, model, answered_by, padding=""):
        """`padding` lengthens the results that this turn brings."""
        provider, fields = self._providers[answered_by], self._fields | {"model": model}
        earlier = len(provider.calls)
        if self.heard:
            self.heard.append(self._caller.run_tools(self.heard[-1], padding, **fields))
        else:
            self.heard.append(self._caller.say("How is the weather on my trip?", **fields))
        if self.learns_by_refusal and provider.refusals:
            assert FOREIGN_REASONING.search(provider.refusals.pop())
            earlier += 1
        assert self._providers.refusals == []
        (sent,) = provider.calls[earlier:]
        self.sent.append(sent)

    def assert_nothing_was_lost(self):
        *calling, last = self.heard
        asked = [tuple(each["city"] for each in heard.calls.values()) for heard in calling]
        text = last.text if isinstance(last.text, str) else last.text[-1]["text"]
        assert asked == list(ROUNDS) and text == FORECAST
        cities = [city for cities in ROUNDS for city in cities]
        results = {k: v.removesuffix(PADDING) for k, v in results_in(self.sent[-1]).items()}
        assert results == {city: weather(city) for city in cities}


def history(seen):
    """A cache marker moves on with the conversation, and is no part of the prompt."""
    body = without(seen.body, "cache_control")
    system = [body.get("system"), body.get("instructions")]
    return list(map(as_blocks, [body["tools"], *system, *(body.get("messages") or body["input"])]))


def as_blocks(value):
    if isinstance(value, dict) and "content" in value:
        return value | {"content": as_blocks(value["content"])}
    return [{"type": "text", "text": value}] if isinstance(value, str) else value


def assert_each_extends_the_last(requests):
    for earlier, later in pairwise(requests):
        # At a `base_url`, Responses is sent as Chat until it holds what only Responses can carry.
        if (api_of(earlier), api_of(later)) != ("chat", "responses"):
            assert history(later)[: len(history(earlier))] == history(earlier)


@pytest.mark.parametrize(("first", "second"), list(product(MOVING, MOVING)))
def test_a_loop_moves_and_comes_back(loop, providers, api, first, second):
    owed = {first: [], second: []}

    for name in (first, second, first, second):
        issued = len(providers[name].signatures)
        loop.turn(name, name)
        sent = json.dumps(loop.sent[-1].body)
        assert [each for each in owed[name] if each not in sent] == []
        # Claude does without its thinking, which only its own protocol has a place for.
        if providers[name].engine != "anthropic" or (api, name) == ("messages", "opus"):
            owed[name] += providers[name].signatures[issued:]

    loop.assert_nothing_was_lost()
    for requests in [loop.sent] if first == second else [loop.sent[::2], loop.sent[1::2]]:
        assert_each_extends_the_last(requests)


@pytest.mark.parametrize(("first", "second"), NEIGHBOURS)
def test_a_loop_fails_over_and_comes_back(loop, providers, first, second):
    for name in (first, second, first, second):
        providers[first].overloaded = name == second
        loop.turn(f"{first}-or-{second}", name)

    loop.assert_nothing_was_lost()


@pytest.mark.parametrize(("first", "second"), NEIGHBOURS)
def test_a_loop_outgrows_its_window(loop, providers, first, second):
    route = f"small-{first}-or-{second}"

    loop.turn(route, first)
    loop.turn(route, first)
    loop.turn(route, second, PADDING)
    loop.turn(route, second)

    loop.assert_nothing_was_lost()
    assert len(providers[first].calls) == 2
