from datetime import date

import pytest

from cabida.config.key_edits import prepare_edit
from cabida.config.loader import load_config
from cabida.core.errors import ConfigError

REAL = ("deployments", "a", "real_context_window")
WINDOW = {"tokens": 900, "verified_date": date(2026, 1, 2)}
BLOCK = "      tokens: 900\n      verified_date: 2026-01-02\n"
FLOW = "real_context_window: {tokens: 900, verified_date: 2026-01-02}"
HEAD = "# ours\ndeployments:\n  a:\n"
LAYOUTS = {
    "added": (
        HEAD + "    model: m   # small\n\n  # next\n  b: {model: n}\n",
        HEAD + f"    model: m   # small\n    real_context_window:\n{BLOCK}\n  # next\n"
        "  b: {model: n}\n",
    ),
    "number replaced": (
        HEAD + "    real_context_window: 5   # a guess\n    model: m\n",
        HEAD + f"    real_context_window:   # a guess\n{BLOCK}    model: m\n",
    ),
    "mapping replaced": (
        HEAD + "    real_context_window:\n      source: 'no #1'\n      tokens: 5 # old\n# end\n",
        HEAD + f"    real_context_window:\n      # old\n{BLOCK}# end\n",
    ),
    "blank value": (
        HEAD + "    real_context_window:\n    # about m\n    model: m\n",
        HEAD + f"    real_context_window:\n{BLOCK}    # about m\n    model: m\n",
    ),
    "blank section": (HEAD, HEAD + f"    real_context_window:\n{BLOCK}"),
    "no final newline": (
        HEAD + "    model: m",
        HEAD + f"    model: m\n    real_context_window:\n{BLOCK}".rstrip(),
    ),
    "flow": (
        "deployments: {a: {model: m}} # x\n",
        f"deployments: {{a: {{model: m, {FLOW}}}}} # x\n",
    ),
    "flow replaced": (
        "deployments: {a: {real_context_window: 5, model: m}}\n",
        f"deployments: {{a: {{{FLOW}, model: m}}}}\n",
    ),
    "empty flow": ("deployments: {a: {}}\n", f"deployments: {{a: {{{FLOW}}}}}\n"),
    "alias": (
        "deployments:\n  b: &b {model: m}\n  a: *b\n",
        f"deployments:\n  b: &b {{model: m}}\n  a: {{<<: *b, {FLOW}}}\n",
    ),
    "merge": (
        "deployments:\n  b: &b {model: m}\n  a:\n    <<: *b\n",
        f"deployments:\n  b: &b {{model: m}}\n  a:\n    <<: *b\n    real_context_window:\n{BLOCK}",
    ),
    "only comments": ("# ours", HEAD + f"    real_context_window:\n{BLOCK}"),
}


def set_key(path, keys, value):
    prepare_edit(path, {tuple(keys): value}).write()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cabida.yaml"


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_the_key_changes(path, layout, mark, newline):
    before, after = LAYOUTS[layout]
    newline = newline if "\n" in before else "\n"
    path.write_bytes((mark + before.replace("\n", newline)).encode())

    set_key(path, REAL, WINDOW)

    assert path.read_bytes().decode() == mark + after.replace("\n", newline)


@pytest.mark.parametrize("text", ["no", "12", "a: b # c", "ñ\n\u2028\x85😀", "*x", "2026-01-02"])
def test_text_stays_text_in_a_new_file(path, text):
    set_key(path, ("contracts", text), text)

    assert load_config(path).contracts == {text: text}


def test_a_link_and_the_mode_survive(path, tmp_path):
    target = tmp_path / "real.yaml"
    target.write_text("stale_after_days: 3\n")
    target.chmod(0o600)
    path.symlink_to(target)

    set_key(path, ["stale_after_days"], 4)

    assert target.read_text() == "stale_after_days: 4\n"
    assert path.is_symlink() and target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("before", "value", "cause"),
    [
        ("deployments:\n  a: &a {model: m}\n  b: *a\n", 900, "Set it by hand to 900"),
        (HEAD, -1, "greater than 0"),
        ("deployments: [", 900, "not valid YAML"),
    ],
)
def test_an_unsafe_change_leaves_the_file_alone(path, before, value, cause):
    path.write_text(before)

    with pytest.raises(ConfigError, match=cause):
        set_key(path, REAL, value)

    assert path.read_text() == before


def test_an_edit_made_meanwhile_is_not_overwritten(path):
    path.write_text(HEAD)
    edit = prepare_edit(path, {REAL: 900})
    path.write_text("# theirs\n")

    with pytest.raises(ConfigError, match="changed meanwhile"):
        edit.write()

    assert path.read_text() == "# theirs\n"
