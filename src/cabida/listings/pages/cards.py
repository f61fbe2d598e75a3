"""A draft laid out as a card: each field with its counts, its chips and its findings."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from markupsafe import Markup

from cabida.clock import today
from cabida.contracts import Contract, Finding, Outcome
from cabida.contracts.outcome import child_path, format_finding, pluralise
from cabida.contracts.overview import Gauge, list_fields, read_gauges
from cabida.contracts.terms import Field
from cabida.listings import advice
from cabida.listings.blocks import ALTERED, digest_blocks
from cabida.listings.edits import Part, fingerprint, get_value
from cabida.listings.export import list_escaped_columns
from cabida.listings.fields import is_one_line, is_single_line, is_text_list, to_label, to_text
from cabida.listings.pages.workbench import TEMPLATES
from cabida.listings.pieces import Piece, build_piece
from cabida.listings.shop import ShopEntry
from cabida.listings.sizes import DPI, largest_print, parse_pixels
from cabida.listings.store.drafts import DraftStore
from cabida.listings.store.rows import Draft
from cabida.store.records import time_of

_STATES = {
    "queued": ("plain", "Waiting"),
    "running": ("busy", "Drafting"),
    "cancelled": ("plain", "Cancelled"),
    "failed": ("bad", "Not drafted"),
    "stopped": ("bad", "Stopped"),
}
_WORDS = {"good": "Passes", "warn": "Warning", "bad": "Error"}


@dataclass(frozen=True)
class Chip:
    text: str
    tone: str
    count: str


@dataclass(frozen=True, kw_only=True)
class FieldView:
    name: str
    label: str
    text: str
    tone: str
    count: str
    hint: str
    single_line: bool
    chips: list[Chip] | None
    findings: list[Finding]


def render_cards(store: DraftStore, entries: Sequence[ShopEntry], timeout: float) -> list[Markup]:
    versions = store.version_counts([entry.draft.id for entry in entries])
    return [_render_card(entry, versions.get(entry.draft.id, 0), timeout) for entry in entries]


def render_lines(entries: Sequence[ShopEntry], link: Callable[[str], str]) -> list[Markup]:
    """Render the compact list. `link` gives the address of a draft's card."""
    return [_render_line(entry, link(entry.draft.id)) for entry in entries]


def _render_line(entry: ShopEntry, link: str) -> Markup:
    piece = entry.piece
    outcome = piece.outcome
    contract = piece.details.contract
    names = [field.name for field in list_fields(contract)]
    tone, verdict = _verdict(piece)
    errors = map(format_finding, outcome.errors if outcome else ())
    problem = next(errors, None) or (outcome and outcome.stop_reason) or piece.problem
    return Markup(
        TEMPLATES.render_fragment(
            "drafts/line.html",
            draft=entry.draft,
            piece=piece,
            tone=tone,
            verdict=verdict,
            link=link,
            title=piece.details.texts[names[0]] if names else "",
            problem=entry.left_out or problem,
            seen={name: fingerprint(get_value(entry.draft, "field", name)) for name in names},
            blocks=digest_blocks(contract),
        )
    )


def render_versions(store: DraftStore, draft: Draft, contract: Contract) -> str:
    shown = []
    for version in store.versions(draft.id):
        then = replace(draft, state="done", outcome=version.outcome, edited=version.edited)
        texts = build_piece(then, contract, today()).details.texts
        shown.append(
            {
                "id": version.id,
                "edited": version.edited,
                "until": datetime.fromtimestamp(time_of(version.id), UTC),
                "texts": {field.name: texts[field.name] for field in list_fields(contract)},
            }
        )
    return TEMPLATES.render_fragment("drafts/versions.html", versions=shown)


def _render_card(entry: ShopEntry, versions: int, timeout: float) -> Markup:
    def mark(part: Part, name: str) -> str:
        return fingerprint(get_value(draft, part, name))

    draft = entry.draft
    piece = entry.piece
    contract = piece.details.contract
    pixels = parse_pixels(draft.original)
    # A new draft will replace all the text, so there is none to edit meanwhile.
    outcome = piece.outcome if draft.state == "done" or draft.rewording else None
    views = _field_views(contract, outcome) if outcome and outcome.output is not None else []
    placed = [finding for view in views for finding in view.findings]
    findings = (*outcome.errors, *outcome.warnings) if outcome else ()
    tone, verdict = _verdict(piece)
    return Markup(
        TEMPLATES.render_fragment(
            "drafts/card.html",
            draft=draft,
            piece=piece,
            outcome=outcome,
            tone=tone,
            verdict=verdict,
            fields=views,
            general=[finding for finding in findings if finding not in placed],
            words=_WORDS,
            mark=mark,
            altered=ALTERED,
            guarded=list_escaped_columns(contract, piece),
            versions=versions,
            left_out=entry.left_out,
            blocks=digest_blocks(contract),
            profiles=list(contract.terms.profiles),
            timeout=timeout,
            constants=contract.terms.constants,
            stoppable=bool(contract.terms.stop_rules),
            prints=pixels and f"Prints up to {largest_print(pixels)} at {DPI} dpi",
            advice=outcome and (outcome.cause or not views) and advice.explain_outcome(outcome),
        )
    )


def _verdict(piece: Piece) -> tuple[str, str]:
    if piece.outcome is None or piece.status in _STATES:
        return _STATES[piece.status]
    if piece.outcome.output is None:
        return _STATES["failed"]
    if errors := piece.outcome.errors:
        return "bad", pluralise(len(errors), "error")
    return "good", "Passes"


def _field_views(contract: Contract, outcome: Outcome) -> list[FieldView]:
    measured = read_gauges(contract, outcome.output)
    return [_field_view(field, outcome, measured) for field in list_fields(contract)]


def _field_view(field: Field, outcome: Outcome, measured: Sequence[Gauge]) -> FieldView:
    value = outcome.output.get(field.name)
    findings = [
        finding for finding in (*outcome.errors, *outcome.warnings) if finding.field == field.name
    ]
    chips = None
    hint = ""
    if is_text_list(field):
        hint = "Separate them with commas" if is_one_line(field) else "One on each line"
        chips = []
        for index, item in enumerate(value if isinstance(value, list) else ()):
            path = child_path(field.name, index)
            tone = _tone(finding for finding in findings if finding.path == path)
            limits = _select_limits(measured, path)
            count = f"{limits[0].measure}/{limits[0].limit}" if limits else ""
            chips.append(Chip(str(item), tone, count))
    counts = [
        f"{gauge.measure:,} {'· at least' if gauge.bound == 'min' else '/'} {gauge.limit:,}"
        + ("" if gauge.unit in ("item", "") else f" {gauge.unit}s")
        for gauge in _select_limits(measured, field.name)
    ]
    if not counts and isinstance(value, str):
        counts = [pluralise(len(value), "character")]
    return FieldView(
        name=field.name,
        label=to_label(field.name),
        text=to_text(field, value),
        tone=_tone(findings),
        count=" · ".join(counts),
        hint=hint,
        single_line=is_single_line(field),
        chips=chips,
        findings=findings,
    )


def _select_limits(measured: Sequence[Gauge], path: str) -> list[Gauge]:
    """Select one limit for each unit: a hard maximum before a minimum or a warning."""
    here = [gauge for gauge in measured if gauge.path == path]
    here.sort(key=lambda gauge: (gauge.bound == "min", gauge.severity != "error", gauge.limit))
    by_unit: dict[str, Gauge] = {}
    for gauge in here:
        by_unit.setdefault(gauge.unit, gauge)
    return list(by_unit.values())


def _tone(findings: Iterable[Finding]) -> str:
    severities = {finding.severity for finding in findings}
    return "bad" if "error" in severities else "warn" if severities else "good"
