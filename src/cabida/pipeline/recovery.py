"""Find the calls in a reply, wherever the model wrote them, and mend those nearly right."""

from __future__ import annotations

from hashlib import sha256

from msgspec.structs import replace

from cabida import jsonio
from cabida.core.change import Change, list_names
from cabida.core.conversation import Opaque, Reasoning, Text, ToolCall, ToolChoice
from cabida.core.errors import InvalidRequest
from cabida.core.offer import OfferedTool
from cabida.core.reply import OTHER_CHOICE, Reply, ReplyPart, Usage, byte_length
from cabida.fleet.candidate import Candidate
from cabida.fleet.dialects import find_dialect
from cabida.pipeline.job import Answer, CallEdits, Job
from cabida.toolcalls.mending import mend_call, resolve_name
from cabida.toolcalls.recovery import (
    Context,
    Reading,
    read_answer,
    read_failed_generation,
    read_reasoning,
)
from cabida.wire.codecs import CODECS
from cabida.wire.encoders import call_input

MIN_PASTED_CHARS = 1000
"""A user's text this long may be a file or a result, which the model may quote."""
_ID_LENGTH = 9
"""The only length that Mistral's templates take."""
_THOUGHT = Change("reply", "moved the model's thoughts from its text to its reasoning")
_NOT_CHOSEN = Change("reply", "left out calls that the request's tool choice does not allow")
_ONE_CHOICE = Change("reply", "left out choices that were not asked for")


async def find_context(job: Job, candidate: Candidate) -> Context:
    """Gather what tells a call from text that only looks like one."""
    results = [
        part.text
        for message in job.request.conversation.messages
        if message.role in ("tool", "user")
        for part in message.content
        if type(part) is Text and (message.role == "tool" or len(part.text) >= MIN_PASTED_CHARS)
    ]
    offer = CODECS[job.request.api].offered_tools(job.request)
    if candidate.offers_recall or job.progress.recalls:
        from cabida.fitting.recall import RECALL_TOOL

        recall = {RECALL_TOOL.name: OfferedTool(RECALL_TOOL.name, RECALL_TOOL.parameters)}
        offer = replace(offer, tools=offer.tools | recall)
    known = ((alias, own.name) for alias, own in candidate.request.aliases.items())
    aliased = {alias: offer.tools[name] for alias, name in known if name in offer.tools}
    offer = replace(offer, tools=offer.tools | aliased)
    dialect = None
    if candidate.deployment.engine.self_hosted or candidate.deployment.has_template:
        dialect = await find_dialect(candidate.deployment, candidate.snapshot)
    return Context(offer, dialect, results)


def recover_calls(job: Job, answer: Answer, context: Context) -> Answer:
    """Make parts of the calls in a reply's text, its reasoning or its engine's error."""
    reply, failure = answer.reply, answer.attempt.failure
    if (
        (answer.checks.text or job.request.conversation.output_format)
        and _is_json(reply.text)
        and not failure
    ):
        return answer  # It is the output that was asked for, whatever its keys.
    reading, source = read_answer(reply.text, context, cut_off=_is_cut(reply)), "text"
    thoughts = reading.reasoning
    if failure:
        quoted = read_failed_generation(failure.generation, context)
        if quoted.calls or not reading.calls:
            prose = reading.text if reply.text and not reading.fault else quoted.text
            reading = replace(quoted, text=prose, fault=quoted.fault or "unreadable_call")
        reply, source = _stand_in_for_error(answer), "engine's error"
    elif not (reading.calls or reply.calls or reading.text.strip() or _is_cut(reply)):
        reasoning = "".join(part.text for part in reply.parts if type(part) is Reasoning)
        calls = read_reasoning(reasoning + thoughts, context)
        reading, source = replace(reading, calls=calls), "reasoning"
    made = [(call.name, call_input(call)) for call in reply.calls]
    found = [call for call in reading.calls if (call.name, call_input(call)) not in made]
    changes = [_THOUGHT] if thoughts else []
    if len(allowed := _apply_tool_choice(job, found, len(made), context)) < len(found):
        found = allowed
        changes.append(_NOT_CHOSEN)
    if found:
        noun = "tool call" if len(found) == 1 else "tool calls"
        changes.append(Change("reply", f"recovered {len(found)} {noun} from the {source}"))
    if found or thoughts or reading.text != reply.text:
        seed = f"{job.call.id}:{len(job.progress.rounds)}"
        named = [replace(call, id=_make_id(f"{seed}:{n}")) for n, call in enumerate(found)]
        reply = _rebuild(reply, replace(reading, reasoning=thoughts, calls=tuple(named)))
    fault = None if found or (reply.calls and not failure) else reading.fault
    edits = CallEdits(len(found), 0, tuple(changes), fault, reading.unknown_name)
    return replace(answer, reply=reply, edits=edits)


def _apply_tool_choice(
    job: Job, found: list[ToolCall], made: int, context: Context
) -> list[ToolCall]:
    """Keep the calls that the request allows. No engine has held those written as text to that."""
    choice = job.request.conversation.tool_choice or ToolChoice()
    if choice.mode == "named":
        named = context.offer.tools.get(choice.name or "")
        tools = (context.offer.tools.get(resolve_name(c.name, context.offer) or "") for c in found)
        found = [call for call, tool in zip(found, tools, strict=True) if tool == named]
    return found[: max(0, 1 - made)] if choice.parallel is False else found


def mend_calls(answer: Answer, context: Context) -> Answer:
    reply, edits = answer.reply, answer.edits
    # A call that was cut off may only look whole.
    cut = reply.calls[-1] if _is_cut(reply) and reply.calls else None
    parts = tuple(
        mend_call(part, context.offer) if type(part) is ToolCall and part is not cut else part
        for part in reply.parts
    )
    mended = [new for new, old in zip(parts, reply.parts, strict=True) if new is not old]
    if not mended:
        return answer
    names = list(dict.fromkeys(call.name for call in mended if type(call) is ToolCall))
    change = Change("reply", f"mended the call to the {list_names('tool', names)}")
    edits = replace(edits, mended=len(mended), changes=(*edits.changes, change))
    return replace(answer, reply=replace(reply, parts=parts), edits=edits)


def drop_other_choices(answer: Answer) -> Answer:
    """Only one choice was asked for, and only one is checked."""
    reply, edits = answer.reply, answer.edits
    parts = tuple(p for p in reply.parts if not (type(p) is Opaque and p.kind == OTHER_CHOICE))
    if len(parts) == len(reply.parts):
        return answer
    edits = replace(edits, changes=(*edits.changes, _ONE_CHOICE))
    return replace(answer, reply=replace(reply, parts=parts), edits=edits)


def _is_json(text: str) -> bool:
    try:
        jsonio.loads(text)
    except InvalidRequest:
        return False
    return True


def _is_cut(reply: Reply) -> bool:
    return reply.stop_reason == "length"


def _make_id(seed: str) -> str:
    return sha256(seed.encode()).hexdigest()[:_ID_LENGTH]


def _stand_in_for_error(answer: Answer) -> Reply:
    """Make a reply of what came before an engine's error, less the call that it broke off in."""
    attempt, reply = answer.attempt, answer.reply
    assert attempt.failure is not None
    parts = (p for p in reply.parts if type(p) is not ToolCall or call_input(p))
    # Agents go by the usage, so they get our count of the prompt and a guess at the output.
    written = max(reply.output_bytes, byte_length(attempt.failure.generation))
    return Reply(
        id=reply.id,
        model=reply.model or attempt.candidate.snapshot.model,
        parts=tuple(parts),
        stop_reason="stop",
        usage=Usage(attempt.candidate.verdict.input_tokens, written // 4 + 1),
    )


def _rebuild(reply: Reply, reading: Reading) -> Reply:
    """Put a reading in the place of the reply's text."""
    first = next((part for part in reply.parts if type(part) is Text), Text(""))
    parts: list[ReplyPart] = [part for part in reply.parts if type(part) is Reasoning]
    parts += [Reasoning(reading.reasoning)] if reading.reasoning else []
    parts += [replace(first, text=reading.text)] if reading.text else []
    parts += reading.calls
    parts += [part for part in reply.parts if not isinstance(part, Text | Reasoning)]
    # Each call that was recovered is whole, even if the answer was cut off after it.
    called = reading.calls and not (_is_cut(reply) and reply.calls)
    return replace(
        reply, parts=tuple(parts), stop_reason="tool_calls" if called else reply.stop_reason
    )
