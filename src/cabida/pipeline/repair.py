"""Ask a model to correct its answer, and read what it then writes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from cabida.core.change import Change
from cabida.core.conversation import Reasoning, Text, Tool, ToolCall, ToolChoice
from cabida.core.reply import Reply
from cabida.pipeline.job import Attempt, Job, Round
from cabida.wire.history_edits import append_exchange

if TYPE_CHECKING:
    from cabida.contracts import Outcome
    from cabida.toolcalls.constraint import Constraint

_ASKED_AGAIN = Change("follow_up", "added the first answer and its faults")
_UNCONSTRAINED = {"unknown_tool", "empty", "cut_off"}
"""A grammar would turn the first into a wrong call, and cannot help the others."""


def ask_for_repair(job: Job, attempt: Attempt, reply: Reply, outcome: Outcome) -> Round:
    """Make the follow-up that shows the model its `reply`, and the faults found in it."""
    from cabida.contracts import generation
    from cabida.toolcalls.repair import MAX_QUOTED_CHARACTERS, write_repair_prompt

    answer, constraint = reply.text, None
    if outcome.of_calls:
        failed = _find_failed_tools(job, reply, outcome)
        prompt = write_repair_prompt(reply.calls, outcome, failed)
        constraint = _choose_constraint(job, reply, outcome, failed)
        if attempt.candidate.tools_in_prompt and len(received.reply.text) <= MAX_QUOTED_CHARACTERS:
            # Its calls were text, so it can be shown its turn as it wrote it.
            answer = received.reply.text
        if reply.stop_reason == "length" and len(answer) > MAX_QUOTED_CHARACTERS:
            answer = ""  # It would take the room that the next answer needs.
    else:
        prompt = generation.repair_prompt(outcome)
    request = append_exchange(job.progress.rounds[-1].request, answer, prompt, _ASKED_AGAIN)
    return replace(job.follow(attempt, request, "repair"), constraint=constraint)


def read_repair(job: Job, attempt: Attempt, reply: Reply) -> Reply:
    """Turn a reply that was written under our grammar into text and calls, and leave any other."""
    if not attempt.candidate.constrained or reply.calls:
        return reply
    from cabida.toolcalls.constraint import read_constrained

    thoughts = tuple(part for part in reply.parts if isinstance(part, Reasoning))
    written = read_constrained(reply.text)
    if written is None and reply.stop_reason == "length":
        return replace(reply, parts=thoughts, native=None)  # Half of our JSON is no answer.
    if written is None:
        return reply
    if isinstance(written, str) or not written:
        words = (Text(written),) if written and isinstance(written, str) else ()
        return replace(reply, parts=(*thoughts, *words), stop_reason="stop", native=None)
    # Under a grammar a model may repeat a call. One that it had made twice before is meant.
    first = job.progress.answer.attempt.exchange.received.reply.calls if job.progress.answer else []
    if len({(call.name, call.arguments) for call in first}) == len(first):
        written = list(dict.fromkeys(written))
    calls = (ToolCall(f"call_{job.call.id}_r{n}", *call) for n, call in enumerate(written))
    return replace(reply, parts=(*thoughts, *calls), stop_reason="tool_calls", native=None)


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
    # Words in our JSON could not also be in the form that the caller wants of them.
    shaped = job.checks.text or asked.output_format or asked.pins
    if shaped or choice.mode == "none" or rules & _UNCONSTRAINED:
        return None
    tools = [t for t in asked.tools if choice.mode != "named" or t.name == choice.name]
    detailed = {tool.name for tool in failed} | {call.name for call in reply.calls}
    return build_constraint(
        tools,
        detailed or {tool.name for tool in tools[:MAX_CALLS]},
        1 if choice.parallel is False else len(reply.calls) or MAX_CALLS,
        allows_words=choice.mode == "auto",
    )
