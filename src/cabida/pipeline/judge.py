"""Hold an answer against its contract, and its calls against their tools.

An answer's calls stand or fall together. Keeping the good ones beside a repair could run one twice,
if the model repeated it in other words. A bad call that the repair does not mend goes on as it was
first made, since that is what the caller would have had with no gateway.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cabida import jsonio
from cabida.clock import today
from cabida.core.change import Change
from cabida.core.conversation import Opaque, Reasoning, Text, ToolCall, joined_text
from cabida.core.offer import Offer
from cabida.core.reply import Reply, written_text
from cabida.pipeline.job import Answer, Job
from cabida.toolcalls.loops import ends_in_repetition, window_for
from cabida.wire.codecs import CODECS
from cabida.wire.tools import built_in_call, wrap_free_form

if TYPE_CHECKING:
    from cabida.contracts import Outcome

MAX_RECORDED_FINDINGS = 100
_MADE_STRICT = Change("reply", "wrote a call's arguments as strict JSON")
_REPEATED = Change("reply", "ended an answer that only repeated itself")
_MOVED = Change("reply", "took the answer from the reasoning, where the engine had put it")


def needs_judging(job: Job, answer: Answer) -> bool:
    """The caller can see that an answer was cut off or refused, as it would from the provider."""
    checks, reply = answer.checks, answer.reply
    if checks.contract or _find_missing_call(job, answer):
        return True
    if checks.strict_calls and reply.stop_reason == "length":
        return False
    return (
        checks.calls if _list_calls(reply) else bool(checks.schema) and reply.stop_reason == "stop"
    )


def find_copied_notes(job: Job, answer: Answer) -> Answer:
    """Mark the calls that hold a note of `fit`'s, unless the user or a result has such text."""
    from cabida.fitting.notes import holds_note

    names = tuple(call.name for call in _list_calls(answer.reply) if holds_note(call.arguments))
    given = (m for m in job.request.conversation.messages if m.role in ("tool", "user"))
    if not names or any(holds_note(joined_text(message.content)) for message in given):
        return answer
    edits = replace(answer.edits, with_notes=names)
    return replace(answer, checks=answer.checks.with_calls(), edits=edits)


def judge_answer(job: Job, answer: Answer) -> Answer:
    """Give the answer with its outcome, and with the reply that may go out under that."""
    from cabida.contracts.calls import NO_RULES, judge_by_schema, judge_no_call

    checks, reply, edits = answer.checks, answer.reply, answer.edits
    missing = _find_missing_call(job, answer)
    if checks.text and reply.calls and not (checks.calls or answer.is_repair):
        return replace(answer, reply=_drop_text(reply))
    if checks.calls and _list_calls(reply) and not missing:
        outcome, reply = _judge_calls(job, answer)
        if outcome.usable and reply is not answer.reply:
            edits = replace(edits, changes=(*edits.changes, _MADE_STRICT))
        reply = _drop_text(reply) if checks.text else reply
    elif checks.text and not answer.attempt.failure:
        if moved := _move_answer_from_reasoning(reply):
            reply, edits = moved, replace(edits, changes=(*edits.changes, _MOVED))
        outcome, reply = _judge_text(job, reply)
    elif checks.schema and not (reply.calls or missing):
        outcome = judge_by_schema(checks.schema, reply.text, today())
    else:
        offer = CODECS[job.request.api].offered_tools(job.request)
        contract = checks.contract or NO_RULES
        outcome = judge_no_call(contract, offer, today(), missing, edits.unknown_name)
        # Text goes on as text. Where the engine failed, there is no answer to pass on.
        outcome = dataclasses.replace(outcome, passed_on=not answer.attempt.failure)
        reply = replace(reply, parts=()) if answer.attempt.failure else reply
    if checks.repetition and _repeats(answer.reply):
        edits = replace(edits, changes=(*edits.changes, _REPEATED))
    outcome = dataclasses.replace(outcome, attempts=2 if answer.is_repair else 1)
    return replace(answer, reply=reply, outcome=outcome, edits=edits)


def _find_missing_call(job: Job, answer: Answer) -> str | None:
    """Name the rule that an answer breaks by what it lacks."""
    checks, reply = answer.checks, answer.reply
    if answer.attempt.failure:
        return answer.edits.fault
    if _list_calls(reply):
        return None
    said = bool(reply.text.strip()) or any(type(part) is Opaque for part in reply.parts)
    tries = checks.calls and (checks.recovers or answer.is_repair)
    if checks.repetition and _repeats(reply):
        return "empty" if tries and not said else "repetition"
    if not tries or reply.stop_reason in ("refusal", "other"):
        return None
    if reply.stop_reason == "length":
        return (
            "cut_off" if answer.edits.fault else "empty" if answer.is_repair and not said else None
        )
    choice = job.request.conversation.tool_choice
    forced = choice is not None and choice.mode in ("required", "named")
    return answer.edits.fault or ("empty" if not said else "required" if forced else None)


def _repeats(reply: Reply) -> bool:
    return reply.stop_reason == "length" and any(
        ends_in_repetition(written_text(part), window_for(part)) for part in reply.parts
    )


def _list_calls(reply: Reply) -> list[ToolCall]:
    """List a reply's calls, with those to the provider's built-in tools that the caller runs."""
    calls = (built_in_call(part) if type(part) is Opaque else part for part in reply.parts)
    return [call for call in calls if type(call) is ToolCall]


def _move_answer_from_reasoning(reply: Reply) -> Reply | None:
    """A grammar keeps a thinking model from closing its thoughts, so its JSON is filed as those."""
    if reply.text.strip() or reply.calls or reply.stop_reason != "stop":
        return None
    thought = "".join(part.text for part in reply.parts if isinstance(part, Reasoning))
    # A draft amid other thoughts is no answer.
    is_answer = thought.strip().startswith("{") and thought.strip().endswith("}")
    return replace(reply, parts=(Text(thought),)) if is_answer else None


def _judge_text(job: Job, reply: Reply) -> tuple[Outcome, Reply]:
    """The caller's text is what was checked: no prose around it, and nothing after a stop."""
    from cabida.contracts.generation import judge

    assert job.checks.contract is not None
    outcome = judge(job.checks.contract, reply, today())
    if outcome.status == "stopped":
        text = "" if outcome.output is None else jsonio.dumps(outcome.output).decode()
        return outcome, replace(reply, parts=(Text(text),), native=None)
    text = reply.text if outcome.output is None else jsonio.dumps(outcome.output).decode()
    first = next((part for part in reply.parts if isinstance(part, Text)), Text(""))
    others = (part for part in reply.parts if not isinstance(part, Text | ToolCall))
    return outcome, replace(reply, parts=(*others, replace(first, text=text)))


def _judge_calls(job: Job, answer: Answer) -> tuple[Outcome, Reply]:
    """The same reply comes back if it may go out as it is."""
    from cabida.contracts.calls import (
        NO_RULES,
        add_copied_notes,
        add_unchosen_calls,
        judge_calls,
        to_strict_json,
    )

    checks, reply, request = answer.checks, answer.reply, job.request
    offer = CODECS[request.api].offered_tools(request)
    if checks.strict_calls:
        strict = {tool.name for tool in request.conversation.tools if tool.strict}
        offer = Offer({n: t for n, t in offer.tools.items() if n in strict}, complete=False)
    cut_off = reply.stop_reason == "length"
    delivered = [wrap_free_form(call, offer) for call in _list_calls(reply)]
    outcome = judge_calls(checks.contract or NO_RULES, offer, delivered, today(), cut_off=cut_off)
    outcome = add_copied_notes(outcome, answer.edits.with_notes)
    if (choice := request.conversation.tool_choice) and choice.name and not checks.strict_calls:
        outcome = add_unchosen_calls(outcome, offer, delivered, choice.name)
    if not outcome.usable and checks.lenient and not outcome.breaks_rules:
        return dataclasses.replace(outcome, passed_on=True), reply
    if not outcome.usable:
        reason = "length" if cut_off else "stop"
        return outcome, replace(reply, parts=(Text(reply.text),), stop_reason=reason)
    parts = tuple(
        to_strict_json(part)
        if type(part) is ToolCall and wrap_free_form(part, offer) == part
        else part
        for part in reply.parts
    )
    return outcome, reply if parts == reply.parts else replace(reply, parts=parts)


def _drop_text(reply: Reply) -> Reply:
    """A tool call is not yet the output, and the words beside it are unchecked."""
    return replace(reply, parts=tuple(part for part in reply.parts if not isinstance(part, Text)))


def mask_for_ledger(job: Job, outcome: Outcome) -> Outcome:
    """A path may hold a key that the model made up, which is answer text like any other."""
    from cabida.contracts.outcome import mask_path
    from cabida.contracts.subschemas import find_property_names

    findings = outcome.errors[:MAX_RECORDED_FINDINGS], outcome.warnings[:MAX_RECORDED_FINDINGS]
    if job.config.capture_days or not any(findings):
        return outcome
    names = job.checks.contract.declared_names if job.checks.contract else set()
    if outcome.of_calls:
        for name, tool in CODECS[job.request.api].offered_tools(job.request).tools.items():
            names |= {name, *find_property_names(tool.parameters)}
    errors, warnings = (
        tuple(dataclasses.replace(finding, path=mask_path(finding.path, names)) for finding in kind)
        for kind in findings
    )
    return dataclasses.replace(outcome, errors=errors, warnings=warnings)


def warn(outcome: Outcome, message: str) -> Outcome:
    from cabida.contracts.outcome import ROOT_PATH, Finding

    finding = Finding(path=ROOT_PATH, rule="repair", severity="warning", message=message)
    return dataclasses.replace(outcome, warnings=(*outcome.warnings, finding))
