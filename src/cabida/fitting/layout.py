"""What one cut leaves of a history: the messages that stay, and a note for each gap."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from cabida.core.conversation import LOADING_TOOLS, Opaque
from cabida.core.rewrite import Rewrite
from cabida.fitting.history import INSTRUCTING, History
from cabida.fitting.log import (
    SHARES,
    Entry,
    choose_entries,
    list_entries,
    list_open_questions,
    write_log,
)
from cabida.fitting.notes import NoteWriter, choose_names, estimate_size, find_names
from cabida.fitting.search import Trial
from cabida.fitting.shortening import CHARACTERS_PER_TOKEN, NOTE, Shortener, budget_names

MAX_OLD_WORK = 0.05
"""Of the room. A call cannot be shortened, so an old one that takes more goes with its result."""
MIN_OLD_WORK = 250
"""In tokens."""
MAX_OPENING_RESULT = 0.3
"""Of what the system prompt and the tools leave, for a file among the opening messages."""
MAX_RULES = 0.25
"""Of the room, for later system messages. Past that, a repeated one stays only where it is last."""
LOGGED_NAMES = 0.14
"""Of the room, for the names that end a log."""
MAX_NAMING = 400
"""Those are taken from the last so many messages, and so many of each."""
_STATEFUL = (*LOADING_TOOLS, "compaction")


class Cut(Struct, frozen=True):
    step: int
    dropped: int
    """The first so many turns are left out, for a log."""
    noted: int
    """Those after them are shortened, up to this one."""
    saved: int
    essential: bool = False
    """The log holds only what is worth more than the latest result."""
    log_share: float = 1
    ends: int | None = None
    """The characters that a result of the latest exchange may keep."""
    sheds: bool = False
    """The model's latest message is left out too."""
    clips_opening: bool = False


class Layout:
    def __init__(self, history: History, notes: NoteWriter, limit: int, fixed: int) -> None:
        self.history = history
        self._notes = notes
        self._entries = cache(lambda number: list_entries(history, history.turns[number]))
        self._log = cache(self._make_log)
        free = _round_down(limit - fixed)
        self._shortener = Shortener(history, notes, int(SHARES["instructions"] * free))
        keep = int(MAX_OPENING_RESULT * free * CHARACTERS_PER_TOKEN)
        self._opening: dict[int, Rewrite | None] = dict.fromkeys(range(history.opening))
        for at in self._opening.keys() & history.spans.keys():
            self._opening[at] = self._shortener.clip(at, keep, ("result",))
            rewrite = self._opening[at]
            fixed += estimate_size(rewrite.text) if rewrite and rewrite.text else history.sizes[at]
        self.room = _round_down(limit - fixed)
        """The tokens that the turns have."""
        starts = [turn.start for turn in history.turns]
        self._pinned = {bisect_right(starts, at) - 1 for at in _find_stateful(history)}
        self._heavy: set[int] = set()
        self.shortened_sizes = [self._measure(number) for number in range(history.settled)]

    def apply(self, cut: Cut) -> Trial:
        history, held = self.history, self._find_held(cut)
        # Neighbouring rungs often have the same log.
        log, named = self._log(Cut(0, cut.dropped, 0, 0, cut.essential, cut.log_share))
        kept, entries, standing = dict(self._opening), list(log), set(named)
        for number, (turn, goes) in enumerate(
            zip(history.turns, self._find_gone(cut), strict=True)
        ):
            if goes and number >= cut.dropped:
                entries += self._log_turn(number, cut, standing)
            for at in range(turn.start, turn.end):
                if goes and at not in held and history.messages[at].role not in INSTRUCTING:
                    continue
                kept[at] = None
                if number < cut.noted:
                    rewrite = kept[at] = self._shortener.shorten(at, standing)
                    standing.update(() if rewrite and rewrite.text else self._list_names(at))
        self._drop_repeated_rules(kept, cut)
        kept |= dict.fromkeys(range(history.own, len(history.messages)))
        clipped = self._clip(kept, cut)
        entries += list_open_questions(history, kept) if cut.log_share else ()
        return Trial(
            kept=kept,
            notes=self._write_notes(kept, [entry for entry in entries if entry.at not in kept]),
            step=cut.step,
            dropped=len(history.messages) - len(kept),
            shortened=sum(map(bool, kept.values())) - clipped,
            clipped=clipped,
        )

    def _measure(self, number: int) -> int:
        turn = self.history.turns[number]
        size = self._shortener.estimate(turn)
        if turn.kind == "work" and size > max(MAX_OLD_WORK * self.room, MIN_OLD_WORK):
            logged = NOTE + budget_names(size) + sum(entry.size for entry in self._entries(number))
            if 2 * logged < size:
                self._heavy.add(number)
                return logged
        return size

    def _find_gone(self, cut: Cut) -> Iterator[bool]:
        """Say of each turn whether it is left out."""
        history = self.history
        prefilled = history.messages[history.own - 1].role == "assistant"
        shows_work = lost_work = False
        for number, turn in enumerate(history.turns):
            goes = number < cut.dropped or (number < cut.noted and number in self._heavy)
            goes = goes or (cut.sheds and number == history.settled)
            if turn.kind == "answer" and lost_work and not shows_work:
                # With none of its work before it, it would show the model how to claim work undone.
                goes = not (prefilled and turn.end == history.own)
            goes = goes and number not in self._pinned
            if turn.kind == "person":
                shows_work = lost_work = False
            elif turn.kind == "work":
                shows_work, lost_work = shows_work or not goes, lost_work or goes
            yield goes

    def _find_end(self, cut: Cut) -> int:
        """Give the index of the first message after the turns that are left out for the log."""
        return self.history.turns[cut.dropped - 1].end if cut.dropped else self.history.opening

    def _find_held(self, cut: Cut) -> list[int]:
        """Find the person's messages that stay as they are, even if their turns go.

        The last before the log's end stays whether or not it is the latest, so that a new one
        changes nothing before it.
        """
        history = self.history
        earlier = history.persons[: bisect_left(history.persons, self._find_end(cut))][-1:]
        room = SHARES["words"] * self.room * cut.log_share
        return [at for at in earlier if history.sizes[at] <= room] + history.persons[-1:]

    def _make_log(self, cut: Cut) -> tuple[list[Entry], set[str]]:
        """Give the log's entries, and the names that stand in it or before it."""
        entries = self._choose_log(cut)
        standing = {name for at in self._opening for name in self._list_names(at)}
        return entries + self._name_dropped(cut, entries, standing), standing

    def _choose_log(self, cut: Cut) -> list[Entry]:
        history, end = self.history, self._find_end(cut)
        held = {at for at in self._find_held(cut) if history.opening <= at < end}
        entries = [
            entry
            for number in range(cut.dropped)
            for entry in self._entries(number)
            if entry.at not in held
        ]
        room, taken = int(self.room * cut.log_share), sum(history.sizes[at] for at in held)
        return choose_entries(entries, room, taken, self._notes, cut.essential)

    def _list_names(self, at: int) -> list[str]:
        called = [name for action, _ in self.history.actions.get(at, ()) for name in action.names]
        return [*called, *find_names(self.history.texts[at])]

    def _name_dropped(self, cut: Cut, log: list[Entry], standing: set[str]) -> list[Entry]:
        """End a log with the names that its turns used most. The model's own count for more."""
        if cut.essential or not cut.dropped:
            return []
        end = self._find_end(cut)
        standing.update(name for entry in log for name in find_names(entry.text))
        uses: Counter[str] = Counter()
        for at in reversed(range(self.history.opening, end)[-MAX_NAMING:]):
            weight = 3 if self.history.messages[at].role == "assistant" else 1
            uses.update(self._list_names(at)[:MAX_NAMING] * weight)
        ranked = sorted(uses, key=lambda name: -uses[name] / (10 + len(name)))
        names = choose_names(ranked, int(LOGGED_NAMES * self.room), standing)
        starts = [turn.start for turn in self.history.turns[: cut.dropped] if turn.kind != "person"]
        return [Entry(starts[-1], "ran", "They also named", names)] if names and starts else []

    def _log_turn(self, number: int, cut: Cut, standing: set[str]) -> list[Entry]:
        """Log a turn that goes by itself. Of a recent one, the ends of each text are quoted."""
        history, turn = self.history, self.history.turns[number]
        entries, span = list(self._entries(number)), range(turn.start, turn.end)
        if number >= cut.noted:
            keep = min(self.room // 2, cut.ends or self.room)
            entries = [entry for entry in entries if entry.kind not in ("reason", "aside")]
            entries = [
                replace(entry, text=self._notes.keep_ends(entry.text, keep, entry.at))
                for entry in entries
            ]
            for at in span:
                role, text = history.messages[at].role, history.texts[at]
                if text.strip() and all(text != entry.text for entry in entries):
                    label = "You said" if role == "assistant" else "The reply was"
                    entries.append(
                        Entry(at, "reason", label, self._notes.keep_ends(text, keep, at))
                    )
        standing.update(name for entry in entries for name in find_names(entry.text))
        names = (name for at in span for name in self._list_names(at))
        if chosen := choose_names(names, budget_names(turn.size), standing):
            entries.append(Entry(turn.start, "ran", "It also named", chosen))
        return entries

    def _drop_repeated_rules(self, kept: dict[int, Rewrite | None], cut: Cut) -> None:
        """Keep the order of system messages, and the last word."""
        history, end = self.history, self._find_end(cut)
        rules = [
            at
            for at in kept
            if history.opening <= at < end and history.messages[at].role in INSTRUCTING
        ]
        texts = {at: history.messages[at].parts for at in rules}
        rules = [list(run)[-1] for _, run in groupby(rules, texts.__getitem__)]
        if sum(history.sizes[at] for at in rules) > MAX_RULES * self.room * cut.log_share:
            rules = list({texts[at]: at for at in rules}.values())
        for at in texts.keys() - rules:
            del kept[at]

    def _clip(self, kept: dict[int, Rewrite | None], cut: Cut) -> int:
        history = self.history
        clipped = {at for at, rewrite in self._opening.items() if rewrite}
        if cut.ends is None:
            return len(clipped)
        latest = history.turns[history.settled].start if history.turns else history.own
        whole = {*history.persons[:1], *history.persons[-1:]}
        for at in kept:
            kinds: tuple[str, ...] = ("result", "aside")
            if at < history.opening and cut.clips_opening:
                kinds += () if at in whole else ("words",)
            elif at < history.opening and not history.turns:
                kinds = ("result",)
            elif not latest <= at < history.own:
                continue
            rewrite, before = self._shortener.clip(at, cut.ends, kinds), kept[at]
            if rewrite and not (before and len(before.text or "") < len(rewrite.text or "")):
                kept[at] = rewrite
                clipped.add(at)
        return len(clipped)

    def _write_notes(self, kept: dict[int, Rewrite | None], entries: list[Entry]) -> dict[int, str]:
        notes: dict[int, str] = {}
        entries.sort(key=lambda entry: entry.at)
        places, done = [entry.at for entry in entries], 0
        for stays, run in groupby(range(self.history.own), kept.__contains__):
            if stays:
                continue
            gap = list(run)
            start, done = done, bisect_left(places, gap[-1] + 1)
            # Between system messages there may be very many gaps, with nothing to tell.
            if (
                start < done
                or self.history.messages[gap[0] - 1].role not in INSTRUCTING
                or not notes
            ):
                notes[gap[0]] = self._notes.for_messages(len(gap), write_log(entries[start:done]))
        return notes


def _find_stateful(history: History) -> list[int]:
    """Find the messages that load a deferred tool, or hold a provider's own summary."""
    return [
        at
        for at, message in enumerate(history.messages[: history.own])
        for part in message.content
        if type(part) is Opaque and (part.loads_tool or part.kind in _STATEFUL)
    ]


def _round_down(tokens: int) -> int:
    """Down to three binary digits, so that a prompt that varies a little keeps its ladder."""
    spare = max(0, tokens.bit_length() - 3)
    return max(0, tokens >> spare << spare)
