"""What a run of requests wastes. A rejection's own suggestions are in its record."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set

from msgspec import Struct

from cabida.config.schema import Config
from cabida.config.snippets import place_in_route, write_list
from cabida.insights.phrases import get_verdict, item_phrase, join_names, plural
from cabida.store.ledger import Ledger
from cabida.store.records import Record

SAMPLE = 200
"""The latest requests, which speak for the traffic as a whole."""
ENOUGH_OFFERS = 3
ENOUGH_ANSWERS = 5
RESERVE_STEP = 256
Savings = list[tuple[Record, int]]


class Advice(Struct, frozen=True, kw_only=True):
    kind: str
    title: str
    detail: str
    tokens: int
    """Saved on the latest request that it applies to."""
    total_tokens: int
    """Saved over all of them."""
    requests: int
    request_id: str
    conversation: str | None
    setting: str | None = None
    """Lines to paste into the configuration."""

    @property
    def saving(self) -> str:
        tokens = plural(self.tokens, "token")
        if self.kind == "output_reserve":
            return f"Frees {tokens} of every request's window"
        if self.kind == "failing_rule":
            spent = plural(self.total_tokens, "token")
            return f"Saves up to {spent} of repairs" if self.total_tokens else "No repair was made"
        over = f" on the latest, and {self.total_tokens:,} over {self.requests:,} requests"
        return f"Saves {tokens}{over if self.requests > 1 else ''}"


def read_advice(ledger: Ledger, config: Config, records: Sequence[Record]) -> list[Advice]:
    """Advise on `records`, reading from the ledger which tools other callers use."""
    routes = {record.route for record in records if record.details.tools}
    latest = ledger.newest(limit=SAMPLE) if routes else []
    used = {name for record in latest if record.route in routes for name in record.details.called}
    return advise(records, config, used)


def advise(
    records: Sequence[Record], config: Config | None = None, used: Set[str] = frozenset()
) -> list[Advice]:
    """Give the largest saving first. `records` are oldest first."""
    called = {*used, *(name for record in records for name in record.details.called)}
    found = [
        *_advise_repeats(records),
        *_advise_unused_tools(records, called, config),
        *_advise_reserves(records),
        *_advise_failing_rules(records),
    ]
    return sorted(found, key=lambda advice: -advice.tokens)


def _build_advice(
    kind: str, title: str, detail: str, savings: Savings, setting: str | None = None
) -> Advice:
    latest, tokens = savings[-1]
    return Advice(
        kind=kind,
        title=title,
        detail=detail,
        tokens=tokens,
        total_tokens=sum(saved for _, saved in savings),
        requests=len(savings),
        request_id=latest.id,
        conversation=latest.conversation,
        setting=setting,
    )


def _advise_repeats(records: Sequence[Record]) -> Iterator[Advice]:
    def wasted(record: Record) -> int:
        # Where `fit` cut the history, the repeats may not have been sent.
        return 0 if record.details.fit else sum(item.tokens for item in record.details.repeated)

    ends = {record.conversation: record for record in records if record.details.kind == "main"}
    still = (record for record in records if wasted(ends.get(record.conversation, record)))
    if savings := [(record, wasted(record)) for record in still if wasted(record)]:
        names = join_names([item_phrase(item) for item in savings[-1][0].details.repeated])
        detail = f"These repeat an earlier result word for word: {names}. Point to the first."
        yield _build_advice("repeated_results", "Send each tool result once", detail, savings)


def _advise_unused_tools(
    records: Sequence[Record], called: Set[str], config: Config | None
) -> Iterator[Advice]:
    """Suggest denying tools that no caller of the route used, since `tools` binds them all."""
    routed: defaultdict[str | None, list[Record]] = defaultdict(list)
    for record in records:
        if record.details.tools and record.status != "failed":
            routed[record.route].append(record)
    for offering in routed.values():
        offers = Counter(name for record in offering for name in record.details.tools)
        costs = offering[-1].details.tools
        unused = {name for name in costs if costs[name] and offers[name] >= ENOUGH_OFFERS} - called
        if not (names := sorted(unused, key=lambda name: (-costs[name], name))):
            continue
        sums = ((r, sum(r.details.tools.get(name, 0) for name in names)) for r in offering)
        savings = [(record, saved) for record, saved in sums if saved]
        place = _deny_tools(offering[-1], config, names) if config else None
        yield _build_advice(
            "unused_tools",
            f"Stop offering {plural(len(names), 'tool')} that the model never calls",
            f"Offered in {plural(len(savings), 'request')} and called in none: {join_names(names)}."
            + (f" Put this in {place[0]}, in place of any `tools` there." if place else ""),
            savings,
            place[1] if place else None,
        )


def _deny_tools(record: Record, config: Config, names: Sequence[str]) -> tuple[str, str] | None:
    present = route.tools if (route := config.routes.get(record.route or "")) else None
    denied = write_list([*(present.deny if present else ()), *map(glob.escape, names)])
    allow = present.allow if present else None
    allowed = "" if allow is None else f"allow: {write_list(allow)}, "
    tried = [verdict.deployment for verdict in record.details.candidates]
    return place_in_route(config, record.route, tried, f"tools: {{{allowed}deny: {denied}}}")


def _advise_reserves(records: Sequence[Record]) -> Iterator[Advice]:
    answers: defaultdict[str | None, list[Record]] = defaultdict(list)
    for record in records:
        if record.reported_output is not None and record.reserved_output:
            answers[record.deployment].append(record)
    for deployment, answered in answers.items():
        verdict = get_verdict(answered[-1])
        # An answer that was cut short would have used more.
        cut = any(record.details.stop_reason == "length" for record in answered)
        if len(answered) < ENOUGH_ANSWERS or cut or verdict is None or verdict.window is None:
            continue
        longest = max(record.reported_output or 0 for record in answered)
        enough = (2 * longest // RESERVE_STEP + 1) * RESERVE_STEP
        reserved = verdict.reserved_output
        # Where a cap on the input sets the limit, a smaller reserve frees nothing.
        binds = verdict.input_limit == verdict.window - reserved - verdict.margin
        if binds and reserved >= 2 * enough:
            yield _build_advice(
                "output_reserve",
                f"Reserve less output on {deployment}",
                f"{reserved:,} tokens are reserved, and the longest of {len(answered):,} answers "
                f"used {longest:,}. Lower max_tokens, or reserved_output, to {enough:,}.",
                [(record, max(0, (record.reserved_output or 0) - enough)) for record in answered],
            )


def _advise_failing_rules(records: Sequence[Record]) -> Iterator[Advice]:
    broken: defaultdict[tuple[str, str, str], Savings] = defaultdict(list)
    for record in (record for record in records if record.details.findings):
        repairs = (attempt for attempt in record.details.attempts if attempt.repair)
        spent = sum(
            (attempt.input_tokens or 0) + (attempt.output_tokens or 0) for attempt in repairs
        )
        errors = (finding for finding in record.details.findings if finding.severity == "error")
        for rule, path in dict.fromkeys(
            (finding.rule, re.sub(r"\[\d+\]", "", finding.path)) for finding in errors
        ):
            broken[record.contract or "", rule, path].append((record, spent))
    for (contract, rule, path), savings in sorted(broken.items(), key=lambda entry: -len(entry[1]))[
        :3
    ]:
        checked = sum((record.contract or "") == contract for record in records)
        under = f" under {contract}" if contract else ""
        yield _build_advice(
            "failing_rule",
            f"Help the model with {rule}" + (f" in {path}" if path else ""),
            f"It failed in {len(savings):,} of {plural(checked, 'request')}{under}. "
            "Show an example in the prompt, or use a stronger model.",
            savings,
        )
