"""Steps that together bring a rejected request under its limit. No token is saved twice."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from cabida.core.count import Component
from cabida.core.remedy import MAX_CUT
from cabida.core.verdict import Item, Verdict
from cabida.insights.phrases import join_names, plural
from cabida.store.records import Record

RESULT_CAP_SHARE = 0.1
SUMMARY_SHARE = 0.2
WORTH_A_STEP = 0.05
"""Of the excess, where the history alone cannot cover it."""
MAX_SINGLED_OUT = 3
_FIXED: dict[Component, tuple[str, str]] = {
    "system": ("Shorten the system prompt", "It takes"),
    "instruction": ("Shorten or split the latest message", "It takes"),
    "tools": ("Offer fewer tools, or shorten their descriptions", "They take"),
    "images": ("Send fewer or smaller images or files", "They take"),
}


class SavingStep(Struct, frozen=True):
    kind: str
    title: str
    detail: str
    tokens: int


def plan_steps(record: Record, verdict: Verdict, unused: SavingStep | None) -> list[SavingStep]:
    """Plan savings for a rejection: lossless ones, then the history, then the caller's text."""
    parts = dict(verdict.components)
    steps = [unused] if unused else []
    parts["tools"] -= unused.tokens if unused else 0
    steps += _shorten_history(record, verdict, verdict.excess - sum(step.tokens for step in steps))
    left = verdict.excess
    for count, step in enumerate(steps, 1):
        if (left := left - step.tokens) <= 0:
            return steps[:count]
    worthy = [step for step in steps if step.tokens >= WORTH_A_STEP * verdict.excess]
    short = verdict.excess - sum(step.tokens for step in worthy)
    if short > MAX_CUT * sum(parts[name] for name in _FIXED):
        worthy = steps
        short = left
    return [*worthy, *_shorten_fixed_parts(parts, short)]


def result_step(item: Item, limit: int) -> SavingStep:
    cap = int(RESULT_CAP_SHARE * limit)
    return SavingStep(
        "large_result",
        f"Shorten what {item.name or 'the tool'} returns",
        f"Its result in {item.path} takes {item.tokens:,} tokens, {item.tokens / limit:.0%} of the "
        f"input limit. Page or filter it to {cap:,}, a tenth of the limit.",
        item.tokens - cap,
    )


def repeats_step(items: Sequence[Item]) -> SavingStep:
    return SavingStep(
        "repeated_results",
        "Send each tool result once",
        f"These repeat an earlier result word for word: {_name_items(items)}. "
        "Replace each with a line that points to the first.",
        sum(item.tokens for item in items),
    )


def history_step(old: int) -> SavingStep:
    return SavingStep(
        "compact_history",
        "Compact the history",
        f"Earlier turns take {old:,} tokens. Summarise them to a fifth of that.",
        round(old * (1 - SUMMARY_SHARE)),
    )


def old_history(record: Record, apart: Sequence[Item] = ()) -> int:
    """Count the history that a summary could replace, less the latest exchange and `apart`."""
    details = record.details
    parts = record.components
    newest = details.added
    if details.outline and not details.outline.kept:
        newest = [part.item for part in details.outline.parts if part.index >= details.messages - 2]
    kinds = ("tool result", "assistant message")
    staying = {item for item in (*newest, *apart) if item.kind in kinds}
    return parts["history"] + parts["tool_results"] - sum(item.tokens for item in staying)


def _shorten_history(record: Record, verdict: Verdict, excess: int) -> Iterator[SavingStep]:
    details = record.details
    limit = verdict.input_limit or 0
    if details.fit or limit <= 0:
        return  # Fit has cut all of it that can go.
    if details.repeated:
        yield (step := repeats_step(details.repeated))
        excess -= step.tokens
    known = [part.item for part in details.outline.parts] if details.outline else []
    results = {item for item in (*known, verdict.largest_item) if item} - {*details.repeated}
    cap = int(RESULT_CAP_SHARE * limit)
    taken = []
    for item in sorted(results, key=lambda item: (-item.tokens, item.path)):
        if item.kind == "tool result" and item.tokens > 2 * cap and excess > 0:
            taken.append(item)
            excess -= item.tokens - cap
    yield from (result_step(item, limit) for item in taken[:MAX_SINGLED_OUT])
    if further := taken[MAX_SINGLED_OUT:]:
        yield SavingStep(
            "large_result",
            f"Shorten {plural(len(further), 'more result')}",
            f"Page or filter each to {cap:,} tokens: {_name_items(further)}.",
            sum(item.tokens - cap for item in further),
        )
    if (old := old_history(record, [*taken, *details.repeated])) > 0:
        yield history_step(old)


def _shorten_fixed_parts(parts: dict[Component, int], excess: int) -> Iterator[SavingStep]:
    """Cut as few components as can cover the excess, each by the same share."""
    sizes: dict[Component, int] = {}
    for name in sorted(_FIXED, key=parts.__getitem__, reverse=True):
        if MAX_CUT * sum(sizes.values()) < excess and parts[name] > 1:
            sizes[name] = parts[name]
    for name, size in sizes.items():
        saved = min(-(-excess * size // sum(sizes.values())), int(MAX_CUT * size))
        title, takes = _FIXED[name]
        detail = f"{takes} {size:,} tokens. Cut that to {size - saved:,}."
        yield SavingStep(f"shorten_{name}", title, detail, saved)


def _name_items(items: Sequence[Item]) -> str:
    return join_names([f"{item.name or item.kind} in {item.path}" for item in items])
