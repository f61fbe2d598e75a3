"""What a call does, and how it went, by rules that name no agent's tools."""

import re
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from cabida.cache import Cache, fingerprint
from cabida.core.conversation import Message, Opaque, ToolCall
from cabida.core.errors import InvalidRequest
from cabida.fitting.notes import CACHED_READINGS, find_names, keep_start
from cabida.jsonio import dumps, loads

Verb: TypeAlias = Literal["read", "changed", "ran", "planned", "called"]
MAX_PATH = 400
MAX_SUBJECT = 200
MAX_SCANNED = 50_000
"""All in characters."""

_PATH_KEY = re.compile(r"(?i)(?:path|file|file_?name)s?$|^(?:destination|uri)$")
_COMMAND_KEY = re.compile(r"(?i)^(?:commands?|cmd|script|code|command_?line)$")
_PLAN = re.compile(
    r"(?i)todo|(?<![a-z])plan(?![a-z])|(?-i:Plan(?![a-z]))|task_?list|checklist"
    r"|tasks?_?(?:create|add|update)|(?:create|add|update|complete)_?task"
)
_LIST_KEY = re.compile(r"(?i)(?:todos|plan|tasks|steps|items|list)$")
_ID_KEY = re.compile(r"(?:^|_)(?i:id|index)$|I[dD]$")
_STATUS_KEY = re.compile(r"(?i)status|state|done|completed?")
_AMENDS = re.compile(r"(?i)(?<![a-z])(?:merge|add|append|patch|partial|remove|delete)|(?-i:Add)")
_CHANGES = re.compile(
    r"(?i)edit|writ|creat|replac|patch|insert|append|delet|remov|renam|move|sav|updat|modif|diff"
)
_NEW_TEXT_KEY = re.compile(r"(?i)^(?:new|old|replace|edit|diff|patch|content|(?:file_?)?text|body)")
_READS = re.compile(r"(?i)read|view|open|cat\b|get|show|load|fetch")
_PATCHED = re.compile(r"(?m)^(?:\*\*\* (?:\w+ File|Move to): |\+\+\+ b/)([^\t\n]+)")
_QUOTED = re.compile(r"""(?s)'([^']*)'|"((?:\\.|[^"\\])*+)["]""")
_FILE = r"([\w~./@+-]+)(?![^\s;&|)])"
_WRITTEN = re.compile(
    rf"(?:(?<![\d=>-])>>? ?|\b(?:tee|touch)(?: -a)? ){_FILE}"
    rf"|\b(?:(?:sed|perl) -\w*i|mv |cp )[^;&|\n]{{0,400}} {_FILE} *(?:$|[;&|\n])"
)
_OPENED = re.compile(r"""\bopen\(["']([^"'\n]+)["'], *["'][wa]""")
_HEREDOC = re.compile(r"""(?s)(<<-? ?["']?(\w+)["']?[^\n]*).*?(?:\n\2\b|\Z)""")
_NAMED_FILE = re.compile(r"(?<![^\s\"'=(])[\w~./@+-]*\w\.[A-Za-z]\w{0,5}(?![^\s\"';&|),])")

_EXIT = re.compile(r"(?i)(?:exit(?:ed)?|return)[ _]?(?:with )?(?:code|status)\W{1,3}(-?\d+)")
_REFUSED = re.compile(
    r"(?i)\W{0,3}(?:\w*error\b|failed|fatal|could not|cannot|unable|no such|traceback|E[A-Z]{4,}:)"
)
_RAISED = re.compile(r"[\w.]*(?:Error|Exception|error|fatal): |FAILED ")
_ERROR = re.compile(r"(?m)^.{0,120}?\b(?:\w*(?:Error|Exception)|error|ERROR|FAILED|fatal)\b.*")

_ELEMENT = re.compile(r"(?s)<(?:parameter(?:=| name=\"))?(\w+)\"?>\n?([^<]*)")
_FUNCTION = re.compile(r"<(?:function=|invoke name=\")([\w.-]+)")
_ACTION = re.compile(r"(?ms)^Action: *([\w.-]+)\s*(?:Action Input:)?(.*)")
_LAST_TAG = re.compile(r"</(\w+)>\Z")


class Action(Struct, frozen=True):
    tool: str
    verb: Verb
    subject: str = ""
    """The start of its command or arguments, or the whole of a plan."""
    paths: tuple[str, ...] = ()
    """The files that it names."""
    changed: tuple[str, ...] = ()
    """Those that it writes."""
    names: tuple[str, ...] = ()
    """The paths and identifiers in its arguments."""
    amends: str | None = None
    """Of a plan that is not the whole list: what it says, apart from any status."""


_actions: Cache[tuple[str, int], Action] = Cache(CACHED_READINGS)


def list_calls(message: Message) -> list[ToolCall]:
    """List its calls, with those of a provider's own tools."""
    calls = [part for part in message.parts if type(part) is ToolCall]
    for part in message.parts:
        if type(part) is Opaque and part.kind.endswith("_call"):
            item = loads(part.json)
            inner = {key: value for key, value in item.items() if isinstance(value, dict)}
            calls.append(ToolCall(str(item.get("call_id")), part.kind, dumps(inner).decode()))
    return calls


def spell_call(message: Message, number: int) -> str:
    calls = list_calls(message)
    return spell_arguments(calls[number].arguments) if calls else ""


def read_action(call: ToolCall) -> Action:
    key = call.name, fingerprint(call.arguments)
    if known := _actions.get(key):
        return known
    pairs = list_arguments(call.arguments)
    names = find_names("\n".join(value for _, value in pairs))
    return _actions.put(key, replace(_classify(call, pairs), names=names))


def list_arguments(arguments: str) -> list[tuple[str, str]]:
    """Give each value as its tool gets it, with no escapes, beside its nearest key."""

    def walk(key: str, value: Any) -> Iterator[tuple[str, str]]:
        if isinstance(value, dict):
            for inner, item in value.items():
                yield from walk(inner, item)
        elif isinstance(value, list):
            for item in value:
                yield from walk(key, item)
        elif value is not None:
            yield key, str(value)

    try:
        return list(walk("", loads(arguments)))
    except (InvalidRequest, RecursionError):
        return [("", arguments)]


def spell_arguments(arguments: str, separator: str = "\n") -> str:
    pairs = list_arguments(arguments)
    return separator.join(f"{key}: {value}" if key else value for key, value in pairs)


def find_failure(action: Action | None, result: str, is_error: bool) -> str | None:
    """Give the line that says why a call failed, or None if it did not."""
    ends = result if len(result) < 1200 else f"{keep_start(result, 300)}\n{result[-900:]}"
    runs = action is None or action.verb in ("ran", "called")
    code = _EXIT.search(ends) if runs else None
    errors = _ERROR.findall(result, max(0, len(result) - 900)) if runs or is_error else []
    if code:
        is_error = is_error or code[1] != "0"
    elif not is_error:
        last = result[-300:].rstrip().rpartition("\n")[2]
        is_error = bool(_REFUSED.match(result, 0, 100) or (runs and _RAISED.match(last)))
    if is_error:
        return keep_start((errors[-1] if errors else result).strip(), 160).replace("\n", " ")
    return None


def find_written_call(text: str) -> tuple[str, ToolCall] | None:
    """Read a call that ends a plain text. With it comes the marker that a prompt would teach."""
    text = text.rstrip()[-MAX_SCANNED:]
    marker, name, body = "", "", text
    if text.endswith("```") and (fence := text.rfind("```", 0, -3)) >= 0:
        name, _, body = text[fence + 3 : -3].partition("\n")
        marker = f"```{name}"
    elif (tag := _LAST_TAG.search(text[-80:])) and (start := text.rfind(f"<{tag[1]}")) >= 0:
        marker, name, body = f"<{tag[1]}", tag[1], text[start : -len(tag[0])].partition(">")[2]
    elif action := _ACTION.search(text):
        marker, name, body = "Action:", action[1], action[2]
    elif not (text.startswith("{") and text.endswith("}")):
        return None
    if function := _FUNCTION.search(text):
        marker, name = "", function[1]
    try:
        given = loads(body)
    except InvalidRequest:
        given = dict(_ELEMENT.findall(body) if "</" in body else ()) or {"command": body.strip()}
    if not isinstance(given, dict):
        return None
    if isinstance(named := given.get("name") or given.get("tool") or given.get("action"), str):
        inner = [value for value in given.values() if isinstance(value, dict)]
        marker, name, given = ("", named, inner[0]) if inner else (marker, named, given)
    return (marker, ToolCall("", name, dumps(given).decode())) if name else None


def _classify(call: ToolCall, pairs: list[tuple[str, str]]) -> Action:
    name, keys = call.name, [key for key, _ in pairs]
    paths = _list_paths([value for key, value in pairs if _PATH_KEY.search(key)])
    patched = _list_paths([path for _, value in pairs for path in _PATCHED.findall(value)])
    command = " ".join(value for key, value in pairs if _COMMAND_KEY.match(key))
    if not paths and _PLAN.search(" ".join([name, *re.findall(r'^\{\s*"(\w+)', call.arguments)])):
        items = "; ".join(value for key, value in pairs if not _STATUS_KEY.fullmatch(key))
        amends = None if _lists_whole_plan(call) else items
        return Action(name, "planned", spell_arguments(call.arguments, "; "), amends=amends)
    if command and not (paths and command.isidentifier()):
        shell = _HEREDOC.sub(r"\1", command)[:MAX_SCANNED]
        bare = _QUOTED.sub(_unquote, shell)
        written = (redirected or edited for redirected, edited in _WRITTEN.findall(bare))
        files = [path for path in written if not (path.startswith("/dev/") or path.isdigit())]
        changed = _list_paths([*patched, *files, *_OPENED.findall(command)])
        named = _list_paths([*changed, *paths, *_NAMED_FILE.findall(bare)])
        return Action(name, "ran", keep_start(shell.strip(), MAX_SUBJECT), named, changed)
    # An editor may take its verb as an argument.
    verb = command or name
    if patched or (paths and (_CHANGES.search(verb) or any(map(_NEW_TEXT_KEY.match, keys)))):
        return Action(name, "changed", "", patched or paths, patched or paths)
    if paths and _READS.search(verb):
        return Action(name, "read", "", paths)
    subject = keep_start(spell_arguments(call.arguments, ", "), MAX_SUBJECT)
    return Action(name, "called", subject, paths)


def _lists_whole_plan(call: ToolCall) -> bool:
    """In doubt it does not, since only a whole list takes the place of what came before."""
    try:
        given = loads(call.arguments)
    except InvalidRequest:
        return False
    if not isinstance(given, dict) or any(map(_ID_KEY.search, given)):
        return False
    modes = [str(given.get(key)) for key in ("action", "mode", "op", "operation", "command")]
    flags = [key for key, value in given.items() if value in (True, "true")]
    if "update" in modes or any(map(_AMENDS.search, [call.name, *modes, *flags])):
        return False
    for key, value in given.items():
        if isinstance(value, list) and _LIST_KEY.search(key):
            return all(map(_describes_task, value))
        if isinstance(value, str) and (
            _LIST_KEY.search(key) or (len(given) == 1 and "\n" in value)
        ):
            return True
    return False


def _describes_task(item: object) -> bool:
    keys = item if isinstance(item, dict) else ["text"]
    return not all(_ID_KEY.search(key) or _STATUS_KEY.fullmatch(key) for key in keys)


def _unquote(quoted: re.Match[str]) -> str:
    """Keep one word, which may be a path, and hide a script, in which `>` is no redirection."""
    inner = quoted[1] or quoted[2] or ""
    return inner if re.fullmatch(_FILE, inner) else "''"


def _list_paths(paths: list[str]) -> tuple[str, ...]:
    whole = (path.strip() for path in paths if 0 < len(path.strip()) <= MAX_PATH)
    return tuple(dict.fromkeys(path for path in whole if "\n" not in path))
