"""Generating under a contract: what to ask a model, and what to make of its reply."""

from dataclasses import replace
from datetime import date

from cabida.contracts.contract import Contract
from cabida.contracts.extraction import ExtractedAnswer, read_answer, read_stop_reason
from cabida.contracts.grammar import output_format
from cabida.contracts.outcome import ROOT_PATH, Cause, Finding, Outcome, quote
from cabida.contracts.prompts import instructions, repair_prompt
from cabida.contracts.terms import STOP_REASON
from cabida.core.conversation import Json, Reasoning, ToolCall
from cabida.core.reply import Reply

__all__ = ["instructions", "judge", "output_format", "repair_prompt"]


def judge(contract: Contract, reply: Reply, today: date) -> Outcome:
    """Check a reply against a contract. An invalid one is worth a repair if it has no `cause`."""
    answer = read_answer(reply.text)
    names = _list_field_names(contract)
    output = answer.best(names)
    if reason := _find_stop_reason(contract, answer, output):
        return contract.build_stop(today, reason)
    if failure := _find_failure(reply, answer):
        cause, message = failure
        finding = Finding(path=ROOT_PATH, rule=cause, message=message)
        draft = None if output is None else contract.check(output, today).output
        return replace(contract.build_outcome(today, draft, [finding]), cause=cause)
    if output is None:
        message = (
            f"The answer is not valid JSON: {answer.problem}."
            if answer.problem
            else f"The answer holds no JSON object: {quote(answer.text.strip())}."
        )
        return contract.build_outcome(
            today, None, [Finding(path=ROOT_PATH, rule="json", message=message)]
        )

    checked = contract.check(output, today)
    findings = [*checked.errors, *checked.warnings]
    if contract.terms.stop_rules and STOP_REASON not in output:
        message = "Required, but missing: give null to go on, or the reason to stop."
        findings.insert(0, Finding(path=STOP_REASON, rule="required", limit=True, message=message))
    if contract.structure is None:
        message = "The contract has no such field, so it was not checked."
        findings += [
            Finding(path=name, rule="unknown_field", severity="warning", message=message)
            for name in checked.output
            if name not in names
        ]
    return contract.build_outcome(today, checked.output, findings, checked.typed_output)


def _list_field_names(contract: Contract) -> set[str]:
    schema = contract.structure.schema if contract.structure else {}
    return {*(field.name for field in contract.terms.fields), *schema.get("properties", ())}


def _find_stop_reason(
    contract: Contract, answer: ExtractedAnswer, output: Json | None
) -> str | None:
    """Find the reason for a stop. With stop rules, one anywhere in the answer counts."""
    if not contract.honours_stops:
        return None
    if not contract.terms.stop_rules:
        return read_stop_reason((output or {}).get(STOP_REASON))
    given = (read_stop_reason(found.get(STOP_REASON)) for found in answer.objects)
    return next(filter(None, given), None) or answer.written_stop()


def _find_failure(reply: Reply, answer: ExtractedAnswer) -> tuple[Cause, str] | None:
    written = answer.text.strip()
    if reply.stop_reason == "refusal":
        return "refused", f"The model refused to answer{f': {quote(written)}' if written else ''}."
    if reply.stop_reason == "length":
        spent = reply.usage.reasoning_tokens if reply.usage else 0
        reasoned = spent or answer.reasoned or any(isinstance(p, Reasoning) for p in reply.parts)
        if reasoned and not written:
            amount = f" ({spent} tokens)" if spent else ""
            return "reasoning_exhausted", (
                f"The model spent its output cap on reasoning{amount} and wrote no answer; "
                "raise the cap or lower the reasoning effort."
            )
        return "cut_off", "The answer was cut off at the output cap; raise the cap or ask for less."
    if not written:
        called = any(isinstance(part, ToolCall) for part in reply.parts)
        return "empty", f"The model's answer was empty{': it called a tool instead' * called}."
    return None
