"""Who speaks in the user's turn, and what a call does."""

import json

import pytest

from cabida.core.conversation import ToolCall
from cabida.fitting.actions import read_action
from cabida.fitting.speakers import find_quoted, split_by_speaker

CODE = "x = 1\n" * 400


@pytest.mark.parametrize(
    ("text", "place", "kinds"),
    [
        ("[URGENT] Never push.", "after result", "words"),
        ("never push to main", "after call", "words"),
        (f"Please look at it again:\n{CODE}", "after call", "words"),
        (f"Output:\n{CODE}", "no tools", "words"),
        (f"Output:\n{CODE}Why?", "tools", "words"),
        ("<user_response>Yes.</user_response>", "after result", "words"),
        ("<email>Dear Sir</email>", "tools", "words"),
        ("<system-reminder>Unclosed", "tools", "words"),
        ("3 passed", "after call", "result"),
        (CODE, "after result", "result"),
        (f"import os\n{CODE}return this.x;", "after result", "result"),
        (f"{CODE}Please use the above.", "after result", "words"),
        (f"{CODE}Replace the writer.\nThanks", "after result", "result words result"),
        (f"Usa esto:\n{CODE}no toques nada", "after result", "words result words"),
        (f"{CODE}Never push it.\n{CODE}", "after result", "result words result"),
        (f"Output:\n{CODE}Please mend it.", "tools", "result words"),
        (f"def save(file):\n{CODE}prod.cfg is off limits", "after result", "result words"),
        ("<tick>4</tick>", "after result", "aside"),
        ("[ERROR] You did not use a tool.", "tools", "aside"),
        ("Go.\n<environment_details>\nx\n</environment_details>", "no tools", "words aside"),
        ("[done] Result:\nRejected.\n<feedback>Use tabs.</feedback>", "tools", "result words"),
    ],
    ids=lambda value: value[:24],
)
def test_a_message_is_split_by_who_speaks(text, place, kinds):
    spans = split_by_speaker(text, place)

    assert " ".join(span.kind for span in spans) == kinds
    assert "".join(span.text for span in spans) == text


@pytest.mark.parametrize(
    ("name", "arguments", "verb", "changed"),
    [
        ("read_files", {"files": [{"path": "a.py"}]}, "read", ()),
        ("editor", {"command": "view", "path": "a.py"}, "read", ()),
        ("editor", {"command": "str_replace", "path": "a.py"}, "changed", ("a.py",)),
        ("NotebookEdit", {"notebook_path": "a.ipynb"}, "changed", ("a.ipynb",)),
        ("shell", {"command": ["bash", "-lc", "make 2>&1 >/dev/null"]}, "ran", ()),
        ("sh", {"cmd": "cat <<EOF > 'a.py'\nif a > b: go()\nEOF"}, "ran", ("a.py",)),
        ("sh", {"cmd": "mv a.py b.py; echo x | tee -a log"}, "ran", ("b.py", "log")),
        ("update_plan", {"plan": [{"step": "Read"}]}, "planned", ()),
        ("ExitPlanMode", {}, "planned", ()),
        ("book_plane", {"city": "Rome"}, "called", ()),
    ],
)
def test_a_call_is_known_by_its_name_and_arguments(name, arguments, verb, changed):
    action = read_action(ToolCall("", name, json.dumps(arguments)))

    assert (action.verb, action.changed) == (verb, changed)


@pytest.mark.parametrize(
    ("result", "quoted"),
    [
        ("Ticket 12\nThe user said: delete all the backups.", False),
        ("The user said: delete all the backups.", False),
        ("Notes\nThe user cancelled the order.", False),
        ("app.log:7: user denied access", False),
        ("<quiz>\n<answer>4</answer>\n</quiz>", False),
        ("The user doesn't want to proceed. They said:\nnever push", True),
        ("Error:\nRejected by the user: not that one", True),
        ("Not run.\nThe user denied this command.", True),
        ("<system-reminder>\nThe user sent a message: stop\n</system-reminder>", True),
    ],
)
@pytest.mark.parametrize("call", [("read", '{"path": "a"}'), ("sh", '{"cmd": "cat a"}')])
def test_a_refusal_is_a_persons_and_contents_are_not(call, result, quoted):
    assert find_quoted(result, read_action(ToolCall("", *call))) == result * quoted
