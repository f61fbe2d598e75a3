"""Generating under a contract: what to ask a model, and what to make of its reply.

A schema for structured output leaves out lengths and patterns, since a grammar would meet them by
cutting a word. A self-hosted engine gets none beside tools, which it would then be unable to call.
"""

from dataclasses import replace
from datetime import date

from cabida.contracts.contract import Contract
from cabida.contracts.defaults import drop_null_stand_ins, find_stray_keys
from cabida.contracts.extraction import ExtractedAnswer, read_answer, read_stop_reason, read_value
from cabida.contracts.grammar import make_strict, object_schema, output_format
from cabida.contracts.outcome import ROOT_PATH, Cause, Finding, Outcome, quote
from cabida.contracts.prompts import instructions, repair_prompt
from cabida.contracts.terms import STOP_REASON
from cabida.core.conversation import Json, Reasoning, ToolCall
from cabida.core.reply import Reply

__all__ = ["instructions", "judge", "make_strict", "output_format", "repair_prompt"]


def judge(contract: Contract, reply: Reply, today: date) -> Outcome:
    """Check a reply against a contract. An invalid one is worth a repair if it has no `cause`."""
    answer = read_answer(reply.text)
    names = _list_field_names(contract)
    output = _find_output(contract, answer, names)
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
            if answer.text.strip()
            else "There was only reasoning, and no answer after it."
        )
        return contract.build_outcome(
            today, None, [Finding(path=ROOT_PATH, rule="json", message=message)]
        )

    structure = contract.structure
    if structure:
        output = dict(drop_null_stand_ins(output, structure.schema, structure.schema))
    checked = contract.check(output, today)
    findings = [*checked.errors, *checked.warnings]
    if checked.usable and not (structure and structure.is_model):
        schema = structure.schema if structure else object_schema(contract.terms.fields)
        findings += find_stray_keys(checked.output, schema, schema)
    if contract.terms.stop_rules and STOP_REASON not in output:
        message = "Required, but missing: give null to go on, or the reason to stop."
        findings.insert(0, Finding(path=STOP_REASON, rule="required", limit=True, message=message))
    if structure is None:
        message = "The contract has no such field, so it was not checked."
        findings += [
            Finding(path=name, rule="unknown_field", severity="warning", message=message)
            for name in checked.output
            if name not in names
        ]
    return contract.build_outcome(today, checked.output, findings, checked.typed_output)


def _find_output(contract: Contract, answer: ExtractedAnswer, names: set[str]) -> Json | None:
    """A model that no grammar holds may well give a list or a value without our key round it."""
    output = answer.best(names)
    wrapper = contract.structure and contract.structure.wrapper
    if output and not wrapper:
        return output
    try:
        value = read_value(answer.text)
    except ValueError:
        if not output:
            return None  # Amid prose, a pair of braces is no answer.
        value = output
    if not wrapper:
        return output
    is_wrapped = isinstance(value, dict) and (
        wrapper == "items" or value.keys() - {STOP_REASON} == {wrapper}
    )
    return value if is_wrapped else {wrapper: value}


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
    spent = reply.usage.reasoning_tokens if reply.usage else 0
    reasoned = spent or answer.reasoned or any(isinstance(p, Reasoning) for p in reply.parts)
    if reply.stop_reason == "length":
        if reasoned and not written:
            amount = f" ({spent} tokens)" if spent else ""
            return "reasoning_exhausted", (
                f"The model spent its output cap on reasoning{amount} and wrote no answer; "
                "raise the cap or lower the reasoning effort."
            )
        return "cut_off", "The answer was cut off at the output cap; raise the cap or ask for less."
    called = any(isinstance(part, ToolCall) for part in reply.parts)
    # A model that only thought may well answer when it is asked again.
    if not written and (called or not reasoned):
        return "empty", f"The model's answer was empty{': it called a tool instead' * called}."
    return None
