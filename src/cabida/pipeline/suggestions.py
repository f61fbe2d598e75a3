"""Word a reduction of a request so that its caller can make it. No text of the prompt is used."""

from collections.abc import Mapping, Sequence

from cabida.core.conversation import Request
from cabida.core.count import message_components
from cabida.core.items import NAME_LENGTH, message_item
from cabida.core.origins import message_path, origin_of
from cabida.core.verdict import Cut, Suggestion
from cabida.store.records import label
from cabida.wire.reduction import Reduction

MAX_LISTED_TOOLS = 256


def describe_reduction(
    request: Request,
    reduction: Reduction,
    saved: int,
    cuts: Mapping[int, tuple[int, int]],
    *,
    at_least: bool,
) -> Suggestion:
    """`cuts` has the size of each message to shorten, and how much of it may stay."""
    own = (request.original or request).conversation
    steps: dict[str, str] = {}
    shorten = [Cut(message_path(request, index), *sizes) for index, sizes in cuts.items()]
    if shorten:
        each = (
            f"{_name_message(request, index)}{'' if at_least else f' from {size}'} to {keep}"
            for index, (size, keep) in cuts.items()
        )
        steps["shorten"] = f"shorten {_join(list(each))}{' tokens' * at_least}"
    remove: tuple[str, ...] = ()
    if run := reduction.removed:
        last = own.messages[origin_of(request, run[-1])].sources[-1]
        remove = message_path(request, run[0]), f"{own.list_key}[{last}]"
        steps["remove_turns"] = f"leave out {' to '.join(dict.fromkeys(remove))} of the history"
    tools = [label(name, NAME_LENGTH) for name in reduction.tools[:MAX_LISTED_TOOLS]]
    if len(reduction.tools) == len(request.conversation.tools) > 1:
        steps["remove_tools"] = "offer no tools"
    elif tools:
        steps["remove_tools"] = f"stop offering the tool{'s' * (len(tools) > 1)} {_join(tools)}"
    if media := list(dict.fromkeys(message_path(request, index) for index in reduction.media)):
        steps["remove_media"] = f"leave out the images and files of {_join(media)}"
    if reduction.output_cap:
        steps["max_tokens"] = f"lower {own.cap_key} to {reduction.output_cap}"
    said = "; and ".join(steps.values())
    saving = f"To save {'over ' * at_least}{saved} tokens, "
    return Suggestion(
        kind=next(iter(steps)) if len(steps) == 1 else "several",
        text=f"{saving}{said}." if saved > 0 else f"{said[0].upper()}{said[1:]}.",
        tokens=max(0, saved),
        shorten=tuple(shorten),
        remove=remove,
        remove_tools=tuple(tools),
        remove_media=tuple(media),
        max_tokens=reduction.output_cap,
    )


def _name_message(request: Request, index: int) -> str:
    item = message_item(request, index, 0)
    names = {"system": "the system prompt", "instruction": "the latest message"}
    name = names.get(message_components(request.conversation)[index], f"the {item.kind}")
    if name == "the latest message" and index < len(request.conversation.messages) - 1:
        name = "the user message"
    return name + (f" of {item.name!r}" if item.name else "") + f" ({item.path})"


def _join(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
