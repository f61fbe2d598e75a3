"""Checks a model's tool calls against the tools offered, and a contract's `tool_rules`.

Arguments are written like fields, so each is required unless it says `required: false`. A tool in a
Responses namespace goes by its own name, and a free-form tool's text is its argument `input`. A
rule for an argument that the tool lacks, or for a name that is nearly the tool's, gives the warning
`unused_rule`.

Rules also bind the tools that a provider defines and your program runs:

- Responses' `shell` and `local_shell` go by those names. Their arguments are the call's `action`:
  `commands` and `timeout_ms`, or `command`, `env` and `working_directory`.
- Responses' `apply_patch` has the call's `operation` as its arguments: `type`, `path` and `diff`.
- Responses' computer tools go by `computer`, and have the call's `action` or its list `actions`.
- Anthropic's `bash`, text editor and others go by their `name` in the request, and have the call's
  `input`.

A call to a tool that has rules also breaks them if it is cut off or its arguments cannot be read.
Calls that a provider runs itself, such as a web search, have run before cabida sees them.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from difflib import get_close_matches
from itertools import islice

import msgspec

from cabida.contracts.contract import Contract
from cabida.contracts.extraction import read_arguments
from cabida.contracts.outcome import ROOT_PATH, Finding, Outcome, merge_findings, quote
from cabida.contracts.schemas import Schema, compile_tool_schemas, is_past, new_deadline
from cabida.contracts.terms import Terms
from cabida.contracts.validator import OutputValidator
from cabida.core.conversation import Json, ToolCall
from cabida.core.errors import suggest
from cabida.core.offer import Offer

NO_RULES: Contract = Contract(name="", version="", terms=Terms())

_MAX_FINDINGS = 100
_MAX_TOOLS_NAMED = 30
_UNREAD = ("cut_off", "json", "unknown_tool")
_CUT_OFF = "The call was cut off at the output cap. Make it shorter, or do the work in parts."
_LACKS = {
    "cut_off": _CUT_OFF,
    "empty": "The answer had no call and no words.",
    "repetition": "The answer only repeated itself.",
    "required": "A call is required, and the answer made none.",
    "unreadable_call": "A call was begun, but it could not be read.",
}


def judge_calls(
    contract: Contract, offer: Offer, calls: Sequence[ToolCall], today: date, *, cut_off: bool
) -> Outcome:
    """Check a reply's tool calls. One error fails them all, since a call may depend on another."""
    called = {call.name: offer.tools[call.name] for call in calls if call.name in offer.tools}
    schemas = compile_tool_schemas({name: tool.parameters for name, tool in called.items()})
    findings, failed = [], []
    deadline = new_deadline()
    for number, call in enumerate(calls, 1):
        if cut_off and number == len(calls):
            found = [Finding(path=call.name or ROOT_PATH, rule="cut_off", message=_CUT_OFF)]
        else:
            found = list(
                _check_call(contract, offer, call, today, schemas.get(call.name), deadline)
            )
        if found and found[0].rule in _UNREAD and _may_have_rules(contract, offer, call.name):
            found[0] = replace(found[0], of_tool_rules=True)
        failed += [number - 1] * any(finding.severity == "error" for finding in found)
        which = f"In call {number}: " if len(calls) > 1 else ""
        findings += [replace(finding, message=which + finding.message) for finding in found]
        if any(finding.rule == "timeout" for finding in found):
            # The time for schemas is spent, but the rules of the other calls still hold.
            schemas = {}
        broken = any(finding.of_tool_rules and finding.severity == "error" for finding in found)
        if broken and is_past(deadline):
            break
    outcome = contract.build_outcome(today, None, findings)
    return replace(outcome, of_calls=True, failed_calls=tuple(failed))


def add_copied_notes(outcome: Outcome, names: Sequence[str]) -> Outcome:
    """Fail the calls to these tools as a broken rule does, so that no note reaches a file."""
    message = "It holds a note about text that was left out. Get the real text, and use that."
    found = [Finding(path=name, rule="note", message=message, of_tool_rules=True) for name in names]
    return (
        replace(outcome, status="invalid", errors=(*found, *outcome.errors)) if found else outcome
    )


def add_unchosen_calls(
    outcome: Outcome, offer: Offer, calls: Sequence[ToolCall], chosen: str
) -> Outcome:
    """Fail the calls to any tool but the one that the request demands."""
    tool = offer.tools.get(chosen)
    others = [at for at, call in enumerate(calls) if offer.tools.get(call.name) != tool]
    if not (tool and others):
        return outcome
    message = f"A call to {quote(chosen, 80)} is required, and no other tool may be called."
    errors = (Finding(path=ROOT_PATH, rule="required", message=message), *outcome.errors)
    failed = tuple(sorted({*outcome.failed_calls, *others}))
    return replace(outcome, status="invalid", errors=errors, failed_calls=failed)


def judge_by_schema(schema: Json, text: str, today: date) -> Outcome:
    """Check an answer that should be nothing but JSON against its caller's own schema."""
    try:
        output = json.loads(text)
    except (ValueError, RecursionError):
        finding = Finding(path=ROOT_PATH, rule="json", message="The answer is not valid JSON.")
        return NO_RULES.build_outcome(today, None, [finding])
    compiled = compile_tool_schemas({ROOT_PATH: schema}, formats=True).get(ROOT_PATH)
    findings = _check_schema(compiled, output, new_deadline())
    return replace(NO_RULES.build_outcome(today, output, findings), contract="response_format")


def judge_no_call(
    contract: Contract, offer: Offer, today: date, rule: str | None, name: str = ""
) -> Outcome:
    """Judge a reply with no calls, which breaks `rule` if one is given. `name` is what it tried."""
    if rule is None:
        return contract.build_outcome(today, None, [])
    finding = Finding(path=ROOT_PATH, rule=rule, message=_LACKS.get(rule, ""))
    finding = _report_unknown_tool(name, offer) if rule == "unknown_tool" else finding
    outcome = replace(contract.build_outcome(today, None, [finding]), of_calls=True)
    return replace(outcome, cause="repetition") if rule == "repetition" else outcome


def _check_call(
    contract: Contract,
    offer: Offer,
    call: ToolCall,
    today: date,
    schema: Schema | None,
    deadline: float,
) -> Iterator[Finding]:
    tool = offer.tools.get(call.name)
    if tool is None and (offer.complete or not call.name):
        yield _report_unknown_tool(call.name, offer)
        return
    try:
        arguments = read_arguments(call.arguments.strip() or "{}")
    except ValueError as error:
        message = f"The arguments are not one JSON object: {error}."
        yield Finding(path=call.name, rule="json", message=message)
        return
    walk = OutputValidator(today)
    yield from _find_unused_rules(contract, offer, call.name)
    rules = contract.terms.tool_rules
    ruled = [
        name
        for name in dict.fromkeys((call.name, tool.name if tool else call.name))
        if name in rules
    ]
    for name in ruled:
        walk.members(rules[name], arguments, call.name)
    if (tool is None or tool.built_in) and not ruled:
        message = "Only the provider has this tool's schema, so its arguments were not checked."
        yield Finding(path=call.name, rule="unchecked", severity="warning", message=message)
    found = _check_schema(schema, arguments, deadline)
    within = (
        replace(
            finding, path=call.name if finding.path == ROOT_PATH else f"{call.name}.{finding.path}"
        )
        for finding in found
    )
    yield from merge_findings([replace(f, of_tool_rules=True) for f in walk.findings], within)


def _may_have_rules(contract: Contract, offer: Offer, name: str) -> bool:
    """Whether rules bind this tool, or one that a caller might take an unknown name for."""
    rules = contract.terms.tool_rules
    if tool := offer.tools.get(name):
        return name in rules or tool.name in rules
    return any(_keep_letters(ruled) in _keep_letters(name) for ruled in rules)


def _keep_letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _find_unused_rules(contract: Contract, offer: Offer, name: str) -> Iterator[Finding]:
    """Warn of `tool_rules` that seem to misspell this tool, or name an argument that it lacks."""
    rules = contract.terms.tool_rules
    tool = offer.tools.get(name)
    if not (rules and tool):
        return
    offered = {*offer.tools, *(other.name for other in offer.tools.values())}
    ruled = rules.get(name) or rules.get(tool.name)
    unused = [] if ruled else get_close_matches(tool.name, rules.keys() - offered, 1, 0.8)
    arguments = (tool.parameters or {}).get("properties")
    if ruled and isinstance(arguments, dict):
        unused = [f"{name}.{argument.name}" for argument in ruled if argument.name not in arguments]
    for unknown in unused:
        message = f"`tool_rules` names {unknown}, which is not offered. Is it misspelt?"
        yield Finding(path=name, rule="unused_rule", severity="warning", message=message)


def _report_unknown_tool(name: str, offer: Offer) -> Finding:
    names = list(offer.tools)
    listed = ", ".join(names[:_MAX_TOOLS_NAMED]) + " and more" * (len(names) > _MAX_TOOLS_NAMED)
    hint = f"{suggest(name, names)} The tools are {listed}." if names else " None is offered."
    message = f"There is no tool named {quote(name, 80)}.{hint}"
    return Finding(path=ROOT_PATH, rule="unknown_tool", message=message)


def _check_schema(schema: Schema | None, value: Json, deadline: float) -> list[Finding]:
    return list(islice(schema.findings(value, deadline), _MAX_FINDINGS)) if schema else []


def to_strict_json(call: ToolCall) -> ToolCall:
    """Rewrite a valid call's arguments as strict JSON, if they are empty or hold a line break."""
    try:
        json.loads(call.arguments)
    except ValueError:
        arguments = json.dumps(read_arguments(call.arguments.strip() or "{}"), ensure_ascii=False)
        return msgspec.structs.replace(call, arguments=arguments)
    return call
