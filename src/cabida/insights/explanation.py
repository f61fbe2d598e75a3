"""One request's explanation, which `cabida why` and the console's page both draw."""

from msgspec import Struct

from cabida.core.verdict import Verdict
from cabida.insights import phrases
from cabida.insights.growth import Growth
from cabida.insights.phrases import money, number, plural
from cabida.insights.turns import ConversationTurn
from cabida.store.records import Record


class Table(Struct, frozen=True):
    name: str
    title: str
    columns: tuple[str, ...]
    """One that begins with `>` is of figures."""
    rows: list[tuple[str, ...]]


class Explanation(Struct, frozen=True, kw_only=True):
    headline: str
    notes: list[str]
    verdict: Verdict | None
    """Its breakdown and its suggestions are drawn."""
    facts: list[tuple[str, str]]
    standings: dict[str, str]
    """What became of each candidate."""
    tables: list[Table]


def explain(record: Record, growth: Growth | None) -> Explanation:
    """`growth` is its conversation, up to this request."""
    details, verdict = record.details, phrases.get_verdict(record)
    is_latest = growth and growth.latest.id == record.id
    notes = (
        not (verdict and verdict.remedy) and details.message,
        growth and is_latest and growth.culprit and growth.cause,
        *(f"The route {change}." for change in details.changes),
    )
    return Explanation(
        headline=phrases.outcome(record),
        notes=[note for note in notes if isinstance(note, str)],
        verdict=verdict,
        facts=_list_facts(record, growth.turns[-1] if growth else None),
        standings={v.deployment: _describe_candidate(record, v) for v in details.candidates},
        tables=[table for table in (_list_attempts(record), _list_findings(record)) if table.rows],
    )


def _list_facts(record: Record, turn: ConversationTurn | None) -> list[tuple[str, str]]:
    details, broke = record.details, turn.broke if turn else None
    ended = f", ended by {phrases.words(details.stop_reason)}" if details.stop_reason else ""
    waits = "; ".join(f"{name}: {why}" for name, why in details.queued_for.items())
    dearer = f", for about {money(broke.nanos)} more" if broke and broke.nanos else ""
    facts = {
        "Count": _reconcile(record),
        "Counted by": record.method,
        "Answered as": record.served_model,
        "Output": record.reported_output is not None
        and plural(record.reported_output, "token") + ended,
        "Put right": phrases.describe_fixes(record),
        "Cache hits": record.reported_cached and phrases.cache_hits(record),
        "Cache broke": broke and f"Because {broke.why}; {broke.loss} read afresh{dearer}",
        "Cost": record.cost_nanos is not None and money(record.cost_nanos),
        "Time": f"{record.duration_ms:,} ms, with {record.planning_us / 1000:,.1f} ms of planning",
        "Queue": details.queued_ms
        and f"It waited {details.queued_ms:,} ms in the queue ({waits}).",
        "First content": record.first_content_ms is not None and f"{record.first_content_ms:,} ms",
        "Protocol": record.api + ", streamed" * record.streamed,
        # Only its conversation can show that it was a side call.
        "Kind": turn.label if turn else phrases.kind_label(record),
        "Agent": details.agent,
        "Route": record.route,
        "Key": record.key_name,
        "Team": record.team,
        "User": record.user,
        "Tags": ", ".join(details.tags),
        "Purpose": record.purpose != "request" and record.purpose,
        "Contract": record.contract and f"{record.contract}, version {record.contract_version}",
        "Trace": details.trace_parent,
    }
    return [(name, str(value)) for name, value in facts.items() if value]


def _reconcile(record: Record) -> str | None:
    """Compare our count with the upstream's, in one sentence."""
    counted, reported = record.input_tokens, record.reported_input
    if counted is None or reported is None:
        return None
    said = f"Counted {counted:,}; the upstream reported {reported:,}"
    if record.truncated:
        return f"{said}. An upstream silently truncated this prompt."
    if counted == reported:
        return f"{said}, the same."
    share = f" ({(reported - counted) / counted:+.1%})" if counted else ""
    above = ", above the upper bound" if reported > (record.upper_bound or reported) else ""
    return f"{said}{share}{above}."


def _describe_candidate(record: Record, verdict: Verdict) -> str:
    outcomes = [a.outcome for a in record.details.attempts if a.deployment == verdict.deployment]
    if outcomes and outcomes[-1] == "answered":
        return phrases.STATUS_NAMES.get(record.status, "answered")
    if outcomes:
        return f"tried: {phrases.cause_phrase(outcomes[-1])}"
    if not verdict.admitted:
        return "ruled out"
    return "not needed" if record.status == "answered" and not record.rerouted else "not tried"


def _list_attempts(record: Record) -> Table:
    rows: list[tuple[str, ...]] = [
        (
            attempt.deployment,
            ": ".join(filter(None, (phrases.attempt_phrase(attempt), attempt.message))),
            number(attempt.input_tokens),
            number(attempt.output_tokens),
            money(attempt.cost_nanos),
            number(attempt.duration_ms),
        )
        for attempt in record.details.attempts
    ]
    columns = ("Deployment", "Outcome", ">Tokens in", ">Out", ">Cost", ">ms")
    return Table("attempts", "Attempts", columns, rows)


def _list_findings(record: Record) -> Table:
    rows: list[tuple[str, ...]] = [
        (
            str(finding.attempt),
            finding.severity,
            finding.path,
            finding.rule,
            *("–" if size is None else f"{size:,}" for size in (finding.limit, finding.measure)),
        )
        for finding in record.details.findings
    ]
    title = f"Findings under {record.contract}" if record.contract else "Findings in tool calls"
    columns = ("Answer", "Severity", "Where", "Rule", ">Limit", ">Measured")
    return Table("findings", title, columns, rows)
