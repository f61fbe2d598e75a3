import pytest

from cabida.yamltext.odd_spaces import find_misplaced_space

SPACES = "\xa0\u2003\u2009\u200b\u202f\u2060\u3000\ufeff"


@pytest.mark.parametrize(
    "line",
    [
        "~~limit: 5",
        "  ~limit: 5",
        "  limit:~5",
        "  limit~: 5",
        "  limit: ~5",
        "  limit: 5~",
        "  limit: 5~# a comment",
        "  limit: 5~ # a comment",
        "  limit:~",
        "  limit: ~",
        '  limit: "a b"~',
        "  -~one",
        "  - limit:~5",
        "  - one~",
        "  words: [one,~two]",
        "  words: [one, two]~",
        "  size: {limit:~5}",
        "~",
    ],
)
def test_a_space_that_changes_the_meaning_is_found(line):
    for space in SPACES:
        yaml = f'name: "a:~b"\r\ntitle:\r\n{line}\r\n'.replace("~", space)

        number, problem = find_misplaced_space(yaml)

        assert number == 3 and f"U+{ord(space):04X}" in problem


@pytest.mark.parametrize(
    "yaml",
    [
        "size: 12~cm",
        "about: Note:~it is 12~cm wide~",
        "words: [12~cm, '~']",
        'text: "~a,\n  ~b:~c"',
        "text: |\n  ~indented\n  key:~value\nnext: 1",
        "limit: 5 # see:~this~\n#~and this",
        "\ufefflimit: 5",
        "broken: [12~cm",
    ],
)
def test_a_space_in_text_is_left_alone(yaml):
    assert find_misplaced_space(yaml.replace("~", "\xa0")) is None
