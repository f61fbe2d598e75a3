"""What to change, judged from a run of requests, with the tokens that it would save."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set

from msgspec import Struct
from msgspec.structs import replace

from cabida.config.schema import Config
from cabida.core.verdict import Item
from cabida.insights import overflow, steps
from cabida.insights.growth import is_near_limit
from cabida.insights.phrases import get_verdict, join_names, plural
from cabida.insights.threads import is_main, label_kinds
from cabida.store.ledger import Ledger
from cabida.store.records import Record

SAMPLE = 200
"""The latest requests, which speak for the traffic as a whole."""
ENOUGH_OFFERS = 3
ENOUGH_ANSWERS = 5
RESERVE_STEP = 256
LARGE_RESULT_SHARE = 0.25
OLD_HISTORY_SHARE = 0.5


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
    still_over: int | None = None
    """For one of the steps that together end a rejection: the excess left once it is taken."""

    @property
    def saving(self) -> str:
        verb = {"output_reserve": "Frees", "compact_history": "Saves about"}.get(self.kind, "Saves")
        said = f"{verb} {plural(self.tokens, 'token')}"
        if self.kind == "output_reserve":
            return f"{said} of every request's window"
        if self.kind in ("fit", "deployment"):
            return f"Covers the excess of {plural(self.tokens, 'token')} by itself"
        if self.still_over is not None:
            left = f"leaving {self.still_over:,} over" if self.still_over else "and then it fits"
            return f"{said}, {left}"
        if self.kind == "failing_rule":
            spent = plural(self.total_tokens, "token")
            return f"Saves up to {spent} of repairs" if self.total_tokens else "No repair was made"
        if self.requests == 1:
            return said
        return f"{said} on the latest, and {self.total_tokens:,} over {self.requests:,} requests"


Savings = list[tuple[Record, int]]


def read_advice(ledger: Ledger, config: Config, records: Sequence[Record]) -> list[Advice]:
    """Advise on `records`, reading the other deployments' limits and callers from the ledger."""
    routes = {record.route for record in records if record.details.tools}
    latest = ledger.newest(limit=SAMPLE) if routes else []
    used = {name for record in latest if record.route in routes for name in record.details.called}
    return advise(records, config, overflow.input_limits(ledger, config), used)


def advise(
    records: Sequence[Record],
    config: Config | None = None,
    limits: Mapping[str, int] = {},
    used: Set[str] = frozenset(),
) -> list[Advice]:
    """Suggest changes: first what ends a rejection, then the largest saving.

    `records` are oldest first. `limits` are the input limits of the deployments that a request
    could be moved to, and `used` are tools that other requests called.
    """
    threads = _group_threads(records)
    ends = [thread[-1] for thread in threads]
    # Only a rejection that still stands needs an end put to it.
    standing = (record for record in (*ends, *records[-1:]) if _get_excess(record))
    rejected = max(standing, key=lambda record: record.id, default=None)
    # Advice that is not a step could fall short of another rejection's excess, unsaid.
    others = [thread for thread in threads if not _get_excess(thread[-1])]
    unfitted = [record for record in records if not overflow.has_fit(record, config)]
    called = {*used, *(name for record in records for name in record.details.called)}
    unused = _advise_unused_tools(records, ends, called, config)
    together = _advise_steps(rejected, records, called, config) if rejected else []
    found = [
        *_advise_large_results(others),
        *_advise_repeats(others),
        *(unused if all(step.kind != "unused_tools" for step in together) else ()),
        *_advise_old_history(
            [thread for thread in others if not overflow.has_fit(thread[-1], config)]
        ),
        *_advise_reserves(records),
        *_advise_failing_rules(records),
    ]
    return [
        *_advise_fit(unfitted, config),
        *(_advise_deployment(rejected, config, limits) if rejected and config else ()),
        *together,
        *sorted(found, key=lambda advice: -advice.tokens),
    ]


def describe_total(advice: Sequence[Advice]) -> str | None:
    """Say what the steps save together, and whether that covers the excess."""
    if not (taken := [item for item in advice if item.still_over is not None]):
        return None
    saved = sum(step.tokens for step in taken)
    left = taken[-1].still_over
    excess = taken[0].tokens + (taken[0].still_over or 0)
    said = "This step saves" if len(taken) == 1 else f"Together these {len(taken)} steps save"
    said += f" {plural(saved, 'token')}"
    if left:
        return f"{said}. The request is still {left:,} over, and needs a larger window."
    return f"{said}, which covers the excess" + (f" of {excess:,}." if len(taken) > 1 else ".")


def _group_threads(records: Sequence[Record]) -> list[list[Record]]:
    """Group the counted main turns by conversation, with the most recent one last."""
    named: defaultdict[str, list[Record]] = defaultdict(list)
    for record in (record for record in records if record.input_tokens is not None):
        named[record.conversation or record.id].append(record)
    threads = (
        list(filter(is_main, label_kinds(named_records))) or named_records
        for named_records in named.values()
    )
    return sorted(threads, key=lambda thread: thread[-1].id)


def _build_advice(kind: str, title: str, detail: str, savings: Savings) -> Advice:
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
    )


def _advise_step(step: steps.SavingStep, savings: Savings) -> Advice:
    return _build_advice(step.kind, step.title, step.detail, savings)


def _get_excess(record: Record) -> int:
    verdict = get_verdict(record) if record.status == "rejected" else None
    return verdict.excess if verdict and record.api != "embeddings" else 0


def _advise_steps(
    record: Record, records: Sequence[Record], called: Set[str], config: Config | None
) -> list[Advice]:
    verdict = get_verdict(record)
    found = []
    assert verdict is not None
    unused = next(_advise_unused_tools(records, [record], called, config), None)
    first = (
        steps.SavingStep(unused.kind, unused.title, unused.detail, unused.tokens)
        if unused
        else None
    )
    left = verdict.excess
    for step in steps.plan_steps(record, verdict, first):
        left = max(0, left - step.tokens)
        advice = unused if unused and step is first else _advise_step(step, [(record, step.tokens)])
        found.append(replace(advice, still_over=left))
    return found


def _advise_fit(records: Sequence[Record], config: Config | None) -> Iterator[Advice]:
    within_reach = ((record, overflow.excess_within_reach(record)) for record in records)
    if savings := [(record, excess) for record, excess in within_reach if excess]:
        how, setting = overflow.suggest_fit(savings[-1][0], config)
        detail = f"It shortens the history in rare steps, and loses what it leaves out. {how}"
        yield replace(
            _build_advice("fit", "Turn fit on to carry on", detail, savings), setting=setting
        )


def _advise_deployment(
    record: Record, config: Config, limits: Mapping[str, int]
) -> Iterator[Advice]:
    judged = {verdict.deployment for verdict in record.details.candidates}
    size = record.upper_bound or 0
    route = config.routes.get(record.route or "")
    if not (route or record.deployment in config.deployments):
        return
    judged.update(route.deployments if route else ())
    if roomy := [name for name, limit in limits.items() if limit >= size and name not in judged]:
        name = min(roomy, key=limits.__getitem__)
        how, setting = overflow.suggest_deployment(record, config, name)
        detail = f"It takes {limits[name]:,} tokens, and this request counted {size:,} here. {how}"
        advice = _build_advice(
            "deployment", f"Let {name} take it", detail, [(record, _get_excess(record))]
        )
        yield replace(advice, setting=setting)


def _find_large_result(record: Record) -> Item | None:
    verdict = get_verdict(record)
    limit = record.input_limit or 0
    item = verdict.largest_item if verdict and not record.details.fit else None
    large = item and item.kind == "tool result" and item.tokens > LARGE_RESULT_SHARE * limit > 0
    return item if large and is_near_limit(record) else None


def _advise_large_results(threads: Sequence[list[Record]]) -> Iterator[Advice]:
    for thread in reversed(threads):
        if item := _find_large_result(thread[-1]):
            step = steps.result_step(item, thread[-1].input_limit or 0)
            holding = (record for record in thread if _find_large_result(record) == item)
            yield _advise_step(step, [(record, step.tokens) for record in holding])
            return


def _advise_repeats(threads: Sequence[list[Record]]) -> Iterator[Advice]:
    def wasted(record: Record) -> int:
        # Where `fit` cut the history, the repeats may not have been sent.
        return 0 if record.details.fit else sum(item.tokens for item in record.details.repeated)

    repeating = (record for thread in threads if wasted(thread[-1]) for record in thread)
    if savings := [(record, wasted(record)) for record in repeating if wasted(record)]:
        yield _advise_step(steps.repeats_step(savings[-1][0].details.repeated), savings)


def _advise_unused_tools(
    records: Sequence[Record], ends: Sequence[Record], called: Set[str], config: Config | None
) -> Iterator[Advice]:
    """Suggest denying tools that no caller of the route used, since `tools` binds them all."""
    for latest in {record.route: record for record in ends if record.details.tools}.values():
        routed = [
            record for record in records if record.route == latest.route and record.details.tools
        ]
        offers: Counter[str] = Counter()
        for record in (record for record in routed if record.status != "failed"):
            offers.update(record.details.tools.keys())
        costs = latest.details.tools
        unused = {name for name in costs if costs[name] and offers[name] >= ENOUGH_OFFERS} - called
        if not unused:
            continue
        savings = [
            (record, saved)
            for record in sorted(routed, key=lambda record: record is latest)
            if (saved := sum(record.details.tools.get(name, 0) for name in unused))
        ]
        names = sorted(unused, key=lambda name: (-costs[name], name))
        how, setting = overflow.suggest_denied_tools(latest, config, names)
        advice = _build_advice(
            "unused_tools",
            f"Stop offering {plural(len(names), 'tool')} that the model never calls",
            f"Offered in {plural(len(savings), 'request')} and called in none: "
            f"{join_names(names)}. {how}",
            savings,
        )
        yield replace(advice, setting=setting)


def _advise_old_history(threads: Sequence[list[Record]]) -> Iterator[Advice]:
    def old(record: Record) -> int:
        size = steps.old_history(record) if is_near_limit(record) else 0
        return size if size > OLD_HISTORY_SHARE * (record.input_tokens or 0) else 0

    long = [record for thread in threads if old(thread[-1]) for record in thread if old(record)]
    if long:
        savings = [(record, steps.history_step(old(record)).tokens) for record in long]
        yield _advise_step(steps.history_step(old(long[-1])), savings)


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
