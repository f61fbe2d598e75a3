"""What is blamed for a conversation's size, on traffic through a real gateway."""

import copy
import json
import random
import re
from contextlib import closing

import pytest
from msgspec.structs import replace

from cabida.insights.growth import read_growth
from cabida.store.database import Database
from cabida.store.ledger import Ledger
from cabida.store.outline import MAX_CHECKPOINTS, MAX_PARTS
from tests.support.console.agent import OPENING, Agent, text_of
from tests.support.console.prompt_cache import caching
from tests.support.gateway import cli, gateway
from tests.support.needs import recordings
from tests.support.processes import free_port
from tests.support.requests import assistant, smol, system, tool, user, words
from tests.support.upstream import Scripted, completion

TITLE = [user("Write a title for this chat.")]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Scripted() as upstream, Scripted(caching()) as cached:
        price = {"input": 10, "output": 10, "cached_input": 1}
        deployments = {
            "wide": smol(upstream, 400_000),
            "narrow": smol(upstream, 8192),
            "hosted": {"base_url": upstream.url, "tokenizer": "o200k_base"},
            "cached": smol(cached, 100_000, price=price),
        }
        routes = {"auto": {"deployments": ["wide"]}}
        folder = tmp_path_factory.mktemp("causes")
        with gateway(folder, deployments=deployments, routes=routes) as running:
            yield running


@pytest.fixture
def agent(served, request):
    return Agent(served, request.node.name)


@pytest.mark.slow
def test_a_jump_is_named_however_far_back_it_came(agent, served):
    agent.until(4)
    agent.turn(4000, "dump_database")
    agent.until(140)

    said = "Turn 5 added the result of dump_database (messages[11])"
    assert said in text_of(served.http.get("/conversations", params={"name": agent.name}))
    assert said in cli("why", agent.name, cwd=served.config.parent).stdout
    assert "dump_database (messages[11]), in turn 5" in text_of(served.http.get("/conversations"))


def summarised(agent):
    agent.messages = [*OPENING, user("So far: the log was read.")]


def replaced_whole(agent):
    agent.messages = [OPENING[0], user("So far: the log was read.")]


def cleared(agent):
    agent.messages = [
        each | {"content": "[cleared]"} if len(each["content"]) > 9000 else each
        for each in agent.messages
    ]


def slid(agent):
    del agent.messages[1:22]


@pytest.mark.parametrize("compact", [summarised, replaced_whole, cleared, slid])
def test_a_compaction_is_a_fall_and_what_it_removed_is_not_blamed(agent, compact):
    agent.send()
    agent.until(9)
    agent.turn(15_000, "old_dump")
    agent.until(19)
    compact(agent)
    agent.turn()
    assert "old_dump" not in agent.growth().cause
    agent.until(29)
    agent.turn(6000, "new_dump")
    agent.until(40)

    growth = agent.growth()

    assert growth.turns[19].change < -14_000
    assert growth.cause.startswith("Turn 30 added") and "new_dump" in growth.cause
    assert [turn.label for turn in growth.turns] == [""] * 40
    assert [turn.number for turn in growth.breaks] == [20]


def test_a_compaction_that_also_rewrites_the_system_prompt_is_still_the_main_thread(agent):
    agent.turn(9000, "old_dump")
    agent.until(5)
    agent.messages = [system(words(200)), OPENING[1]]
    agent.turn()
    agent.turn(2000, "new_dump")

    assert "new_dump" in agent.growth().cause


def test_what_a_compaction_kept_keeps_its_turn(agent):
    agent.until(5)
    agent.turn(3000, "dump")
    agent.turn(5000, "gone")
    agent.messages = [OPENING[0], user("A summary."), *agent.messages[-4:-2]]
    agent.until(12)

    assert agent.growth().cause.startswith("Turn 6 added")
    assert "dump (messages[3])" in agent.growth().cause


@pytest.mark.parametrize("name", ["clock", None])
def test_a_system_prompt_that_changes_is_said_to_and_is_not_blamed(served, name):
    agent = Agent(served, name)
    for minute in range(1, 7):
        agent.messages[0] = system(f"It is 10:0{minute}. {words(2000)}")
        agent.turn(*((1800, "search") if minute == 4 else ()))

    growth = agent.growth()

    assert growth.cause.startswith("Turn 4 added") and "search" in growth.cause
    assert "search" in growth.turns[3].source
    assert "system prompt changes each turn" in growth.unsteady_system
    assert {turn.broke.why for turn in growth.turns[1:]} == {"the system prompt changed"}


@pytest.mark.parametrize("part", ["system", "tools"])
def test_a_system_prompt_or_tools_that_did_grow_are_blamed(served, part):
    agent = Agent(served, f"grown {part}", model="hosted", tools=[tool("read_file")])
    agent.until(5)
    if part == "system":
        agent.messages[0] = system(words(3000))
    else:
        agent.fields["tools"] = [tool("read_file"), tool("new", words(3000))]
    agent.until(70)

    cause = agent.growth().cause

    assert cause.startswith("Turn 6 added")
    assert {"system": "the system prompt", "tools": "definitions of 2 tools"}[part] in cause


@pytest.mark.parametrize("times", [3, 70])
def test_retries_change_neither_the_headline_nor_the_forecast(served, times):
    agent = Agent(served, f"retried {times}", model="narrow")
    for size in (100, 100, 100, 100, 2000):
        agent.turn(size)
    before = agent.growth()
    for _ in range(times):
        agent.send()

    after, listed = agent.growth(), agent.growth(turns=5)

    assert (after.cause, after.outlook) == (before.cause, before.outlook)
    assert listed.outlook == before.outlook
    assert {(turn.label, turn.change) for turn in after.turns[-3:]} == {("retry", None)}


def title(agent):
    agent.send(TITLE, tools=[])


def title_of_the_question(agent):
    agent.send([system("Write a title."), OPENING[1]], tools=[])


def title_of_the_history(agent):
    agent.send([*agent.messages, *TITLE], tools=[])


def subagent(agent):
    helper = Agent(agent.gateway, agent.name, [system(words(300)), user("Search the code.")])
    for size in (9000, *[20] * 6):
        helper.turn(size, "grep")
    agent.sent += helper.sent


@pytest.mark.parametrize("aside", [title, title_of_the_question, title_of_the_history, subagent])
def test_a_call_on_the_side_is_shown_apart_though_it_does_not_say_so(agent, aside):
    agent.fields["tools"] = [tool("read_file")]
    for size, name in ((20, "ls"), (5000, "dump"), (20, "ls")):
        agent.turn(size, name)
    before = agent.growth()

    aside(agent)
    meanwhile = [agent.growth(), agent.growth(turns=5)]
    agent.turn()
    agent.turn()

    assert {(each.cause, each.outlook) for each in meanwhile} == {(before.cause, before.outlook)}
    after = agent.growth()
    assert after.cause == before.cause
    assert {t.label for t in after.turns[3:-2]} == {
        "subagent" if aside is subagent else "side call"
    }
    assert 0 < after.turns[-2].change < 100


def test_a_title_that_comes_first_is_not_the_main_thread(agent):
    agent.send([system("Write a title."), *TITLE, OPENING[1]])
    agent.send([system(words(900)), OPENING[1]])
    agent.messages[0] = system(words(900))
    agent.turn()

    growth = agent.growth()

    assert [turn.label for turn in growth.turns] == ["side call", "", ""]
    assert growth.cause.startswith("The largest part is the system prompt")


def test_the_map_sums_to_the_prompt_and_a_record_stays_bounded(agent, served):
    for _ in range(400):
        agent.add()
    agent.send()
    agent.turn(900, "dump")

    growth = agent.growth()

    outline = growth.latest.details.outline
    assert sum(piece.tokens for piece in growth.pieces) == growth.latest.input_tokens
    assert [(p.turn, p.item.path) for p in growth.pieces if "dump" in p.name] == [
        (2, "messages[803]")
    ]
    assert len(outline.parts) <= MAX_PARTS and len(outline.checkpoints) <= MAX_CHECKPOINTS
    assert len(json.dumps(growth.latest.to_row())) < 5000


def test_a_break_in_the_cache_has_its_place_and_its_price(served):
    agent = Agent(served, "edited", model="cached")
    for size in (500, 500, 2000, 500, 500):
        agent.turn(size, f"tool{size}")
    agent.messages[7] = agent.messages[7] | {"content": "[cleared]"}
    agent.turn(1800)
    agent.turn()

    (turn,) = agent.growth().breaks

    record = turn.record
    assert (turn.number, turn.broke.reported) == (6, True)
    assert turn.broke.why == "the history changed at messages[7], and lost the result of tool2000"
    missed = record.reported_input - record.reported_cached
    assert turn.broke.tokens == pytest.approx(missed - 1800, abs=10)
    assert turn.broke.nanos == turn.broke.tokens * 9000


def test_an_upstream_that_says_nothing_of_its_cache_is_not_said_to_have_missed(serve, upstream):
    usage = {"prompt_tokens": 31, "completion_tokens": 2}

    told = usage | {"prompt_tokens_details": {"cached_tokens": 0}}
    upstream.will(completion(usage=usage), completion(usage=told))
    running = serve(deployments={"local": smol(upstream)})
    for _ in range(2):
        running.chat({"messages": [user("Hello")]})

    assert [each.reported_cached for each in running.records()] == [None, 0]


def test_records_with_no_outline_give_their_largest_component(agent, served, tmp_path):
    agent.messages[0] = system(f"It is 09:59. {words(2000)}")
    agent.send()
    agent.turn(9000, "old_dump")
    agent.until(5)
    summarised(agent)
    for minute, size in enumerate((20, 20, 1800, 20)):
        agent.messages[0] = system(f"It is 10:0{minute}. {words(2000)}")
        agent.turn(size, "search" if size > 20 else "ls")
    agent.send()
    with closing(Database(f"sqlite:///{tmp_path}/old.db")) as database:
        own = (each for each in served.records() if each.id in agent.sent)
        old = [replace(e, marks=None, details=replace(e.details, outline=None)) for e in own]
        Ledger(database).append([(each, None) for each in old])

        growth = read_growth(Ledger(database), agent.name)

    assert growth.cause.startswith("The largest part is the system prompt")
    assert [turn.label for turn in growth.turns[-2:]] == ["", "retry"]


def test_an_upgrade_in_mid_conversation_breaks_no_cache(agent, served, tmp_path):
    agent.turn(2000)
    agent.turn()
    older, newer = (each for each in served.records() if each.id in agent.sent)
    older = replace(older, marks=None, frame="old", details=replace(older.details, outline=None))
    with closing(Database(f"sqlite:///{tmp_path}/old.db")) as database:
        Ledger(database).append([(older, None), (newer, None)])

        assert read_growth(Ledger(database), agent.name).breaks == []


def test_a_list_credits_a_result_with_its_own_tokens_alone(agent, served):
    agent.until(3)
    agent.add(2000, "smaller")
    agent.turn(3000, "larger")

    listed = re.search(
        r"\+([\d,]+) the result of larger", text_of(served.http.get("/conversations"))
    )

    assert int(listed[1].replace(",", "")) == pytest.approx(3000, abs=20)


@pytest.mark.slow
def test_a_conversations_turns_show_their_failover(serve, upstream):
    deployments = {
        "dead": smol(upstream) | {"base_url": f"http://127.0.0.1:{free_port()}/v1"},
        "live": smol(upstream),
    }
    routes = {"auto": {"deployments": ["dead", "live"], "strategy": "priority", "sticky": False}}
    agent = Agent(serve(deployments=deployments, routes=routes))
    agent.until(5)
    folder, http = agent.gateway.config.parent, agent.gateway.http

    turns = " ".join(cli("why", agent.name, cwd=folder).stdout.split())

    assert "rerouted to live" in turns and "no_connection" not in turns
    page = text_of(http.get("/conversations", params={"name": agent.name}))
    assert "dead: the provider could not be reached" in page
    assert "not tried" in cli("why", "last", cwd=folder).stdout
    assert "No conversation has that name" in cli("why", "jbo", cwd=folder).stderr


def disturb(agent, chance, keep):
    """Something that is no cause. The messages in `keep` stay in the history."""
    roll = chance.random()
    if roll < 0.1:
        for _ in range(chance.randint(1, 3)):
            agent.send()
    elif roll < 0.2:
        chance.choice([title, title_of_the_question, title_of_the_history])(agent)
    elif roll < 0.23:
        subagent(agent)
    elif roll < 0.28:
        agent.messages = [agent.messages[0], user(f"Summary {roll}."), *keep]
    elif roll < 0.33:
        agent.turn(30_000, "decoy")
        agent.messages[-1] = agent.messages[-1] | {"content": "[cleared]"}
    elif roll < 0.4:
        agent.messages[0] = system(f"{OPENING[0]['content']} It is {roll:.4f}.")
    elif roll < 0.5:
        agent.messages += [assistant("Done."), user(f"Go on with {roll}.")]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_the_headline_names_the_one_planted_cause(served, seed):
    chance, keep = random.Random(seed), []
    agent = Agent(served, f"random {seed}", tools=[tool("read_file")])
    length = chance.choice([8, 25, 60])
    planted = chance.randrange(1, length)
    for number in range(length):
        if number == planted:
            agent.turn(chance.randint(2500, 6000), "planted")
            turn, keep = len(agent.sent), agent.messages[-2:]
        else:
            agent.turn(chance.randint(5, 300))
        last = len(agent.sent)
        disturb(agent, chance, keep)
        if "[cleared]" in agent.messages[-1]["content"]:
            agent.turn()
            last = len(agent.sent)

    for growth in (agent.growth(), agent.growth(turns=5)):
        assert growth.cause.startswith(f"Turn {turn} added"), growth.cause
        assert "the result of planted" in growth.cause
        assert growth.latest.id in agent.sent[last - 1 :]
        assert growth.latest.details.tools


@pytest.mark.recordings
@pytest.mark.slow
def test_the_cause_is_named_in_real_agents_conversations(served):
    lines = (recordings("conversations") / "conversations.jsonl").read_text("utf-8").splitlines()
    for seed, conversation in enumerate(map(json.loads, lines)):
        chance, messages = random.Random(seed), copy.deepcopy(conversation["messages"])
        ends = [at for at, each in enumerate(messages) if each["role"] == "assistant"][:24]
        results = [at for at in ends[12:] if messages[at - 1]["role"] == "tool"]
        if not results:
            continue
        planted = chance.choice(results)
        messages[planted - 1]["content"] = words(60_000)
        agent = Agent(served, f"real {seed}", model="hosted", tools=conversation["tools"])
        for count, end in enumerate(ends):
            summary = [*messages[: ends[0]], user("A summary of the work so far.")]
            agent.messages = messages[:end] if count < 10 else summary + messages[ends[9] : end]
            agent.send()
            if end == planted:
                turn, index = len(agent.sent), len(agent.messages) - 1
            if (roll := chance.random()) < 0.3:
                agent.send() if roll < 0.15 else title(agent)

        growth = agent.growth()

        assert growth.cause.startswith(f"Turn {turn} added"), conversation["id"]
        assert f"(messages[{index}])" in growth.cause
        assert len([each for each in growth.turns if not each.label]) == len(ends)
