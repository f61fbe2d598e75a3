"""Answer `recall_context` from the caller's own history."""

import re
from collections import Counter
from collections.abc import Iterator
from math import log

from msgspec import Struct

from cabida.core.conversation import (
    Conversation,
    Opaque,
    Reasoning,
    Text,
    Tool,
)
from cabida.core.offer import RECALL
from cabida.fitting.actions import MAX_SUBJECT, Action, list_calls, spell_arguments
from cabida.fitting.history import History
from cabida.fitting.notes import find_names, keep_start
from cabida.jsonio import dumps

RECALL_TOOL = Tool(
    RECALL,
    "Get back what was left out of this conversation: an earlier result, file, call or message, "
    "or a tool's parameters.",
    {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "A path, a tool's name, or some words"}
        },
        "required": ["query"],
    },
)

PASSAGE = 900
"""In characters."""
MAX_TERMS = 12
MAX_RANKED = 200
INDEX_SHARE = 0.4
"""Of an answer that cannot hold all that matches, for the names in the rest."""

_PAGE = re.compile(r"(?i)[\s,(]+(?:page|part) (\d{1,4})\)?$")
_MESSAGE = re.compile(r"(?i)(?:message |#)(\d{1,9})")
_TERM = re.compile(r"\w[\w./-]*\w|\w")


class Source(Struct, frozen=True):
    """One message, call or definition."""

    at: int
    label: str
    text: str
    action: Action | None = None
    """The call that it is, answers or comes with."""
    remark: bool = False
    """It is what the model said beside that call."""


def find_passages(
    conversation: Conversation, query: str, max_chars: int, sent: Conversation | None = None
) -> str:
    """Give the best passages of the caller's whole `conversation`, in at most `max_chars`.

    `sent` is what the model can still see, `candidate.request.conversation`. That comes last.
    """
    query = query.strip()[:400]
    paged = _PAGE.search(query)
    query = query[: paged.start() if paged else None].strip("\"'` ")
    seen = "\n".join(source.text for source in _list_messages(sent)) if sent else ""
    passages = _find_matches(conversation, query, seen) if query else []
    if not passages:
        return "Nothing in this conversation matches. Try a path, a name or other words."[
            :max_chars
        ]
    return _write_page(passages, query, max(1, int(paged[1])) if paged else 1, max_chars, seen)


def _find_matches(conversation: Conversation, query: str, seen: str) -> list[Source]:
    """What the query names comes whole and newest first. Then come passages that hold its words."""
    sources = list(_list_messages(conversation))[::-1]
    if number := _MESSAGE.fullmatch(query):
        return [source for source in sources[::-1] if source.at == int(number[1])]
    wanted = query.lower()
    called = {source.action.tool for source in sources if source.action}
    tools = [tool for tool in conversation.tools if tool.name not in called]
    words = set(_TERM.findall(wanted))
    defined = [_define(tool) for tool in tools if _is_called(tool.name, wanted, words)]
    named = [source for source in sources if source.action and _names(source.action, wanted)]
    named = named[:MAX_RANKED]
    named.sort(key=lambda source: source.remark)
    taken = set(map(id, named))
    others = [source for source in (*sources, *map(_define, tools)) if id(source) not in taken]
    found = _rank_passages([] if defined else others, wanted)
    found.sort(key=lambda passage: passage.text in seen)
    hidden = [source for source in named if source.text not in seen]
    unique: dict[str, Source] = {}
    for source in (*defined, *hidden, *found, *named):
        unique.setdefault(source.text, source)
    return list(unique.values())


def _is_called(name: str, wanted: str, words: set[str]) -> bool:
    name = name.lower()
    return name == wanted or name.endswith(f"__{wanted}") or ("_" in name and name in words)


def _names(action: Action, wanted: str) -> bool:
    paths = (f"/{path.lower().removeprefix('./')}" for path in action.paths)
    file = f"/{wanted.removeprefix('./').lstrip('/')}"
    same_file = any(path.endswith(file) or file.endswith(path) for path in paths)
    return same_file or _is_called(action.tool, wanted, set())


def _rank_passages(sources: list[Source], wanted: str) -> list[Source]:
    """Rare words count for more, and the whole query for most. Ties go to the newest."""
    terms = list(dict.fromkeys([wanted, *_TERM.findall(wanted)]))[:MAX_TERMS]
    matches: list[tuple[Source, list[str]]] = []
    for source in sources:
        lower = source.text.lower()
        if not (present := [term for term in terms if term in lower]):
            continue
        line = 1
        for text in _split(source.text, PASSAGE):
            lower = text.lower()
            if held := [term for term in present if term in lower]:
                label = source.label + (f", from line {line}" if text != source.text else "")
                matches.append((Source(source.at, label, text), held))
            line += text.count("\n")
    counts = Counter(term for _, held in matches for term in held)
    weights = {term: log(1 + len(sources) / count) for term, count in counts.items()}
    scored = [(sum(weights[term] for term in held), passage) for passage, held in matches]
    scored.sort(key=lambda pair: -pair[0])
    return [passage for score, passage in scored[:MAX_RANKED] if score >= scored[0][0] / 2]


def _write_page(passages: list[Source], query: str, page: int, max_chars: int, seen: str) -> str:
    more = f'[There is more: {RECALL}(query="{query} page {page + 1}")'
    whole = sum(len(passage.label) + len(passage.text) + 5 for passage in passages)
    room = max_chars if whole <= max_chars else int((max_chars - len(more)) * (1 - INDEX_SHARE))
    pages: list[list[str]] = [[]]
    used = 0
    for passage in passages:
        heading = f"[{passage.label}]\n"
        for text in _split(passage.text, max(40, min(PASSAGE, room // 3))):
            if used + len(heading) + len(text) > room and pages[-1]:
                pages.append([])
                used, heading = 0, heading or f"[{passage.label}, continued]\n"
            pages[-1].append(("\n\n" if heading and pages[-1] else "") + heading + text)
            used, heading = used + len(pages[-1][-1]), ""
    if page > len(pages):
        return f"There is no page {page}. The last is page {len(pages)}."[:max_chars]
    answer = "".join(pages[page - 1])
    if page < len(pages):
        answer += f"\n\n{more}. It names:"
        known = {*find_names(seen), *find_names(answer)}
        rest = (name for later in pages[page:] for text in later for name in find_names(text))
        for name in rest:
            if len(answer) + len(name) + 3 > max_chars:
                break
            if name not in known:
                known.add(name)
                answer += f" {name}"
        answer += " ]"
    return answer[:max_chars]


def _split(text: str, size: int) -> Iterator[str]:
    """Split between lines where that can be done, or else between words."""
    start = 0
    while len(text) - start > size:
        limits = start + size // 2, start + size
        end = text.rfind("\n", *limits) + 1 or text.rfind(" ", *limits) + 1 or limits[1]
        yield text[start:end]
        start = end
    yield text[start:]


def _define(tool: Tool) -> Source:
    text = f"{tool.description or ''}\nParameters: {dumps(tool.parameters or {}).decode()}"
    return Source(-1, f"The tool {tool.name}", text.strip())


def _list_messages(conversation: Conversation) -> Iterator[Source]:
    history = History(conversation)
    for at, message in enumerate(conversation.messages):
        calls = list_calls(message)
        actions = [action for action, _ in history.actions.get(at, ())]
        said = (
            part.json if isinstance(part, Opaque) else part.text
            for part in message.content
            if isinstance(part, Reasoning | Text) or (isinstance(part, Opaque) and not calls)
        )
        answered = history.answered.get(at)
        speaker = "you" if message.role == "assistant" else f"the {message.role}"
        origin = f"result of {_describe(answered)}" if answered else f"from {speaker}"
        if text := "\n\n".join(said):
            about = answered or (actions[0] if actions else None)
            yield Source(at, f"Message {at}, {origin}", text, about, remark=not answered)
        for call, action in zip(calls, actions, strict=False):
            # A short call is all in its result's label.
            text = spell_arguments(call.arguments)
            about = action if action.changed or len(text) > MAX_SUBJECT else None
            yield Source(at, f"Message {at}, your call of {call.name}", text, about)


def _describe(action: Action) -> str:
    subject = keep_start(action.subject, MAX_SUBJECT + 2).replace("\n", " ") or ", ".join(
        action.paths[:4]
    )
    return f"{action.tool} {subject}".strip()
