"""Ask a model to correct its answer, and read what it then writes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cabida.core.change import Change
from cabida.core.conversation import Reasoning, Text, Tool, ToolCall, ToolChoice
from cabida.core.reply import Reply
from cabida.pipeline.job import Attempt, Job, Round
from cabida.wire.codecs import CODECS
from cabida.wire.encoders import call_input
from cabida.wire.history_edits import append_exchange

if TYPE_CHECKING:
    from cabida.contracts import Outcome
    from cabida.toolcalls.constraint import Constraint

MIN_FAULTS_LISTED = 2
"""Where a repair that lists them all does not fit."""
_ASKED_AGAIN = Change("follow_up", "added the first answer and its faults")
_ASKED_BRIEFLY = Change("follow_up", "added the first answer and some of its faults")
_NO_CALLS = re.compile(r"(<tool_call>\s*)?\[\s*\]\s*(</tool_call>)?")
_UNCONSTRAINED = {"unknown_tool", "empty", "cut_off"}
"""A grammar would turn the first into a wrong call, and cannot help the others."""


def ask_for_repair(job: Job, attempt: Attempt, reply: Reply, outcome: Outcome) -> Round:
    """Make the follow-up that shows the model its `reply`, and the faults found in it."""
    from cabida.contracts import generation

    if outcome.of_calls:
        answer, prompt, constraint = _ask_for_calls(job, attempt, reply, outcome)
    else:
        answer, prompt, constraint = reply.text, generation.repair_prompt(outcome), None
    asked = job.progress.rounds[-1].request
    repair = job.follow(attempt, append_exchange(asked, answer, prompt, _ASKED_AGAIN), "repair")
    if not outcome.of_calls and len(outcome.errors) > MIN_FAULTS_LISTED:
        brief = generation.repair_prompt(outcome, MIN_FAULTS_LISTED)
        request = append_exchange(asked, answer, brief, _ASKED_BRIEFLY)
        repair.shorter = job.follow(attempt, request, "repair")
    return replace(repair, constraint=constraint)


def read_repair(job: Job, attempt: Attempt, reply: Reply) -> Reply:
    """Turn a reply that was written under our grammar into text and calls, and leave any other."""
    if not attempt.candidate.constrained or reply.calls:
        return reply
    from cabida.toolcalls.constraint import read_constrained

    thoughts = tuple(part for part in reply.parts if isinstance(part, Reasoning))
    written = read_constrained(reply.text)
    if written is None and reply.stop_reason == "length" and reply.text.lstrip().startswith("{"):
        return replace(reply, parts=thoughts, native=None)  # Half of our JSON is no answer.
    if written is None:
        return reply
    if isinstance(written, str) or not written:
        words = (Text(written),) if written and isinstance(written, str) else ()
        return replace(reply, parts=(*thoughts, *words), stop_reason="stop", native=None)
    constraint = job.progress.rounds[-1].constraint
    if not (constraint and constraint.allows_repeats):
        written = list(dict.fromkeys(written))
    calls = (ToolCall(f"call_{job.call.id}_r{n}", *call) for n, call in enumerate(written))
    return replace(reply, parts=(*thoughts, *calls), stop_reason="tool_calls", native=None)


def restore_good_calls(attempt: Attempt, reply: Reply, first: Sequence[ToolCall | None]) -> Reply:
    """Put back the first answer's good calls, where the repair made only those that had failed."""
    good, request = [call for call in first if call], attempt.candidate.request
    made = [(call.name, call_input(call)) for call in reply.calls]
    only_failed = good and made and len(made) == len(first) - len(good)
    repeated = any((call.name, call_input(call)) in made for call in good)
    # A provider that stores the repair would not know the others' ids.
    if not only_failed or repeated or CODECS[request.api].is_stored(request.body):
        return reply
    taken = {call.id for call in good}
    repairs = (replace(c, id=f"{c.id}r") if c.id in taken else c for c in reply.calls)
    others = [part for part in reply.parts if type(part) is not ToolCall]
    return replace(reply, parts=(*others, *[call or next(repairs) for call in first]))


def _ask_for_calls(
    job: Job, attempt: Attempt, reply: Reply, outcome: Outcome
) -> tuple[str, str, Constraint | None]:
    """Give the model's turn as it is to be shown, what it is then asked, and its grammar."""
    from cabida.toolcalls.constraint import WORDS_ONLY
    from cabida.toolcalls.repair import ASK_FOR_WORDS, MAX_QUOTED_CHARACTERS, write_repair_prompt

    answer, written = reply.text, attempt.exchange.received.reply.text
    choice = job.request.conversation.tool_choice or ToolChoice()
    if attempt.candidate.tools_in_prompt and len(written) <= MAX_QUOTED_CHARACTERS:
        answer = written  # Its calls were text, so it can be shown its whole turn.
        if choice.mode == "auto" and not reply.text and _NO_CALLS.fullmatch(written.strip()):
            return answer, ASK_FOR_WORDS, None if _is_shaped(job) else WORDS_ONLY
    elif reply.stop_reason == "length" and len(answer) > MAX_QUOTED_CHARACTERS:
        answer = ""  # It would take the room that the next answer needs.
    failed = _find_failed_tools(job, reply, outcome)
    prompt = write_repair_prompt(reply.calls, outcome, failed, choice)
    return answer, prompt, _choose_constraint(job, reply, outcome, failed)


def _is_shaped(job: Job) -> bool:
    """Words in our JSON could not also be in a form that the caller wants of them."""
    asked = job.request.conversation
    return bool(job.checks.text or asked.output_format or asked.pins)


def _find_failed_tools(job: Job, reply: Reply, outcome: Outcome) -> list[Tool]:
    """Find them in the caller's own request, since `fit` may have shortened what was sent."""
    tools = [tool for tool in job.request.conversation.tools if not tool.native]
    if not reply.calls:
        return [tool for tool in tools if tool.name in reply.text]
    paths = [f"{error.path}." for error in outcome.errors]
    named = {c.name for c in reply.calls if any(path.startswith(f"{c.name}.") for path in paths)}
    # A tool in a namespace may be called by its own name alone.
    return [t for t in tools if t.name in named or t.name.rpartition("__")[2] in named]


def _choose_constraint(
    job: Job, reply: Reply, outcome: Outcome, failed: list[Tool]
) -> Constraint | None:
    from cabida.toolcalls.constraint import MAX_CALLS, build_constraint

    asked, rules = job.request.conversation, {error.rule for error in outcome.errors}
    choice = asked.tool_choice or ToolChoice()
    forced = choice.mode in ("required", "named")
    needless = _UNCONSTRAINED - {"empty"} if forced else _UNCONSTRAINED
    if _is_shaped(job) or choice.mode == "none" or rules & needless:
        return None
    tools = [t for t in asked.tools if choice.mode != "named" or t.name == choice.name]
    detailed = {tool.name for tool in failed} | {call.name for call in reply.calls}
    constraint = build_constraint(
        tools,
        detailed or {tool.name for tool in tools[:MAX_CALLS]},
        1 if choice.parallel is False else len(reply.calls) or MAX_CALLS,
        allows_words=not forced,
    )
    repeats = len({(call.name, call.arguments) for call in reply.calls}) < len(reply.calls)
    return constraint and replace(constraint, allows_repeats=repeats)
