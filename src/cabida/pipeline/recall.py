"""Answer the model's calls of `recall_context`, which the caller never sees.

A call beside a recall is not run, and the model is told to make it again. The tool is not offered
under a `tool_choice` that forbids it, `n` above 1 or a history that a provider holds, nor for a
summary, nor if the caller has a tool of that name.
"""

from msgspec.structs import replace

from cabida.core.change import Change
from cabida.core.conversation import Opaque, ToolCall
from cabida.core.offer import RECALL
from cabida.core.reply import byte_length
from cabida.fitting.recall import find_passages
from cabida.pipeline.job import MAX_RECALLS, Answer, Job
from cabida.wire.encoders import call_input
from cabida.wire.history_edits import append_calls

MAX_QUERIES = 4
"""In one answer. They share its room."""
MAX_TOKENS = 8000
_BYTES_PER_TOKEN = 3
_ANSWERED = Change("follow_up", "added what the model asked to have back")
_OTHERS = "\n\n[Your other calls in that turn were not run. Make them again if they are needed.]"
_NO_MORE = "Nothing more can be recalled in this turn. Go on with what you have."


def answer_recall(job: Job, answer: Answer) -> Answer:
    """Give an answer that asks for something back its follow-up or, past the last, drop that."""
    reply, attempt = answer.reply, answer.attempt
    if all(call.name != RECALL for call in reply.calls):
        return answer
    job.progress.recalls += 1
    if job.progress.recalls > MAX_RECALLS + 1:
        parts = tuple(p for p in reply.parts if not (type(p) is ToolCall and p.name == RECALL))
        reply = replace(reply, parts=parts)
        reply = reply if reply.calls else replace(reply, stop_reason="stop")
        return replace(answer, reply=reply, checks=answer.checks.with_calls())
    asked = [call for call in reply.calls if call.name == RECALL][:MAX_QUERIES]
    texts = [_NO_MORE] * len(asked)
    if job.progress.recalls <= MAX_RECALLS:
        texts = [_find(job, answer, call, _find_room(answer) // len(asked)) for call in asked]
    # A call made beside a recall was made without what that brings, so it waits.
    texts[-1] += _OTHERS if len(reply.calls) > len(asked) else ""
    # Providers refuse a past call that is malformed, or that has no result.
    calls = [call if call_input(call) else replace(call, arguments="{}") for call in asked]
    said = [part for part in reply.parts if not isinstance(part, ToolCall | Opaque)]
    turn = replace(reply, parts=(*said, *calls), stop_reason="tool_calls")
    request = append_calls(job.progress.rounds[-1].request, turn, texts, _ANSWERED)
    return replace(answer, follow_up=job.follow(attempt, request, "recall"))


def hide_recalls(answer: Answer) -> Answer:
    """Report the usage of the caller's own prompt, since agents go by that to compact."""
    own, last = answer.first.reply.usage, answer.reply.usage
    if own is None or last is None or answer is answer.first:
        return answer
    usage = replace(own, output_tokens=last.output_tokens, reasoning_tokens=last.reasoning_tokens)
    return replace(answer, reply=replace(answer.reply, usage=usage, native=None))


def _find_room(answer: Answer) -> int:
    """Take most of what is free, so that the cuts stay. With little free, `fit` makes room."""
    candidate = answer.attempt.candidate
    limit = candidate.snapshot.envelope.usable_input() or MAX_TOKENS * 10
    free = limit - (candidate.verdict.upper_bound or 0) - answer.reply.output_bytes // 2
    return min(MAX_TOKENS, limit // 4, max(limit // 10, free * 2 // 3))


def _find(job: Job, answer: Answer, call: ToolCall, tokens: int) -> str:
    arguments = call_input(call) or {}
    # A weak model may misname the one argument.
    query = arguments.get("query") or " ".join(map(str, arguments.values()))
    whole, sent = job.request.conversation, answer.attempt.candidate.request.conversation
    size = tokens * _BYTES_PER_TOKEN
    text = find_passages(whole, str(query), size, sent)
    if byte_length(text) > size * 1.1:
        text = find_passages(whole, str(query), size * len(text) // byte_length(text), sent)
    return text
