"""What to change, judged from a run of requests, with the tokens that it would save."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from cabida.config.schema import Config
from cabida.core.admission import NEAR_LIMIT
from cabida.insights.growth import used_share
from cabida.insights.overflow import excess_within_reach, has_fit, turning_on
from cabida.insights.wording import plural, verdict_of
from cabida.store.records import Record

ENOUGH_OFFERS = 3
ENOUGH_ANSWERS = 5
RESERVE_STEP = 256
LARGE_RESULT_SHARE = 0.25
RESULT_CAP_SHARE = 0.1
OLD_HISTORY_SHARE = 0.5
SUMMARY_SHARE = 0.2
MOST_NAMED = 4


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
    setting: str | None = None
    """Lines to paste into the configuration."""

    @property
    def saving(self) -> str:
        verb = {"output_reserve": "Frees", "compact_history": "Saves about"}.get(self.kind, "Saves")
        said = f"{verb} {plural(self.tokens, 'token')}"
        if self.kind == "output_reserve":
            return f"{said} of every request's window"
        if self.kind == "fit":
            return f"Covers the excess of {plural(self.tokens, 'token')}"
        if self.kind == "failing_rule":
            spent = plural(self.total_tokens, "token")
            return f"Saves up to {spent} of repairs" if self.total_tokens else "No repair was made"
        if self.requests == 1:
            return said
        return f"{said} on the latest, and {self.total_tokens:,} over {self.requests:,} requests"


Savings = list[tuple[Record, int]]


def advise(records: Sequence[Record], config: Config | None = None) -> list[Advice]:
    """`records` are oldest first. What ends a rejection comes first, then the largest saving."""
    unfitted = [each for each in records if not has_fit(each, config)]
    found = [
        *_large_results([each for each in records if not each.details.fit]),
        *_repeats(records),
        *_unused_tools(records),
        *_old_history(unfitted),
        *_reserves(records),
        *_failing_rules(records),
    ]
    return [*_overflows(unfitted, config), *sorted(found, key=lambda advice: -advice.tokens)]


def _advice(kind: str, title: str, detail: str, savings: Savings) -> Advice:
    latest, tokens = savings[-1]
    return Advice(
        kind=kind,
        title=title,
        detail=detail,
        tokens=tokens,
        total_tokens=sum(saved for _, saved in savings),
        requests=len(savings),
        request_id=latest.id,
    )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more


def _is_near_limit(record: Record) -> bool:
    return (used_share(record) or 0) > NEAR_LIMIT


def _overflows(records: Sequence[Record], config: Config | None) -> Iterator[Advice]:
    if savings := [(each, excess) for each in records if (excess := excess_within_reach(each))]:
        how, setting = turning_on(savings[-1][0], config)
        detail = f"It shortens the history in rare steps, and loses what it leaves out. {how}"
        yield replace(_advice("fit", "Turn fit on to carry on", detail, savings), setting=setting)


def _large_results(records: Sequence[Record]) -> Iterator[Advice]:
    savings: Savings = []
    for record in filter(_is_near_limit, records):
        verdict, limit = verdict_of(record), record.input_limit or 0
        item = verdict.largest_item if verdict else None
        if item and item.kind == "tool result" and item.tokens > LARGE_RESULT_SHARE * limit > 0:
            largest, share, cap = item, item.tokens / limit, int(RESULT_CAP_SHARE * limit)
            savings.append((record, item.tokens - cap))
    if savings:
        yield _advice(
            "large_result",
            f"Shorten what {largest.name or 'the tool'} returns",
            f"Its result in {largest.path} takes {largest.tokens:,} tokens, {share:.0%} of the "
            f"input limit. Page or filter it to {cap:,}, a tenth of the limit.",
            savings,
        )


def _repeats(records: Sequence[Record]) -> Iterator[Advice]:
    # Where `fit` cut the history, the repeats may not have been sent.
    repeating = [each for each in records if each.details.repeated and not each.details.fit]
    if repeating:
        items = repeating[-1].details.repeated
        yield _advice(
            "repeated_results",
            "Send each tool result once",
            "These repeat an earlier result word for word: "
            f"{_listed([f'{item.name or item.kind} in {item.path}' for item in items])}. "
            "Replace each with a line that points to the first.",
            [(each, sum(item.tokens for item in each.details.repeated)) for each in repeating],
        )


def _unused_tools(records: Sequence[Record]) -> Iterator[Advice]:
    offers: Counter[str] = Counter()
    for record in (each for each in records if each.status != "failed"):
        offers.update(record.details.tools.keys())
    called = {name for record in records for name in record.details.called}
    unused = {name for name, times in offers.items() if times >= ENOUGH_OFFERS} - called
    savings = [
        (record, saved)
        for record in (records if unused else ())
        if (saved := sum(cost for name, cost in record.details.tools.items() if name in unused))
    ]
    if savings:
        costs = savings[-1][0].details.tools
        names = sorted(unused & costs.keys(), key=lambda name: (-costs[name], name))
        yield _advice(
            "unused_tools",
            f"Stop offering {plural(len(names), 'tool')} that the model never calls",
            f"Offered in {plural(len(savings), 'request')} and called in none: {_listed(names)}.",
            savings,
        )


def _old_history(records: Sequence[Record]) -> Iterator[Advice]:
    savings: Savings = []
    for record in filter(_is_near_limit, records):
        parts = record.components
        newest = sum(
            item.tokens
            for item in record.details.added
            if item.kind in ("tool result", "assistant message")
        )
        old = parts.get("history", 0) + parts.get("tool_results", 0) - newest
        if old > OLD_HISTORY_SHARE * (record.input_tokens or 0):
            earlier = old
            savings.append((record, round(old * (1 - SUMMARY_SHARE))))
    if savings:
        yield _advice(
            "compact_history",
            "Compact the history",
            f"Earlier turns take {earlier:,} tokens of a request near its limit. Summarise them to "
            "a fifth of that, or give the route fit: true.",
            savings,
        )


def _reserves(records: Sequence[Record]) -> Iterator[Advice]:
    answers: defaultdict[str | None, list[Record]] = defaultdict(list)
    for record in records:
        if record.reported_output is not None and record.reserved_output:
            answers[record.deployment].append(record)
    for deployment, answered in answers.items():
        verdict = verdict_of(answered[-1])
        # An answer that was cut short would have used more.
        cut = any(each.details.stop_reason == "length" for each in answered)
        if len(answered) < ENOUGH_ANSWERS or cut or verdict is None or verdict.window is None:
            continue
        longest = max(each.reported_output or 0 for each in answered)
        enough, reserved = (2 * longest // RESERVE_STEP + 1) * RESERVE_STEP, verdict.reserved_output
        # Where a cap on the input sets the limit, a smaller reserve frees nothing.
        binds = verdict.input_limit == verdict.window - reserved - verdict.margin
        if binds and reserved >= 2 * enough:
            yield _advice(
                "output_reserve",
                f"Reserve less output on {deployment}",
                f"{reserved:,} tokens are reserved, and the longest of {len(answered):,} answers "
                f"used {longest:,}. Lower max_tokens, or reserved_output, to {enough:,}.",
                [(each, max(0, (each.reserved_output or 0) - enough)) for each in answered],
            )


def _failing_rules(records: Sequence[Record]) -> Iterator[Advice]:
    broken: defaultdict[tuple[str, str, str], Savings] = defaultdict(list)
    for record in (each for each in records if each.details.findings):
        repairs = (each for each in record.details.attempts if each.repair)
        spent = sum((each.input_tokens or 0) + (each.output_tokens or 0) for each in repairs)
        errors = (each for each in record.details.findings if each.severity == "error")
        for rule, path in dict.fromkeys((e.rule, re.sub(r"\[\d+\]", "", e.path)) for e in errors):
            broken[record.contract or "", rule, path].append((record, spent))
    for (contract, rule, path), savings in sorted(broken.items(), key=lambda e: -len(e[1]))[:3]:
        checked = sum((each.contract or "") == contract for each in records)
        under = f" under {contract}" if contract else ""
        yield _advice(
            "failing_rule",
            f"Help the model with {rule}" + (f" in {path}" if path else ""),
            f"It failed in {len(savings):,} of {plural(checked, 'request')}{under}. "
            "Show an example in the prompt, or use a stronger model.",
            savings,
        )
