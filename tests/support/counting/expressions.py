"""Jinja expressions whose meaning may differ between interpreters, and the values they use."""

VALUES = {
    "d": {"b": 1.50, "a": "it's", "c": [1, None, True], "e": "é\n"},
    "l": ["x", 2, 2.0, None, True, {"k": "v"}, ["y"]],
    "s": "\u00a0 Éa b\tC\u3000\n",
    "f": 1234567.891,
    "n": None,
    "t": True,
}
EXPRESSIONS = """
d
l
f
n
t
nothing
d|string
l|string
f|string
n|string
t|string
nothing|string
'' ~ d
'' ~ l
'' ~ f
'' ~ n
'' ~ t
'' ~ nothing
'a' + n
'a' + nothing
nothing.deeper.still
d|tojson
l|tojson
d|tojson(indent=2)
d|tojson(separators=(',', ':'))
d|tojson(ensure_ascii=true)
f|tojson
s|trim
s.strip()
s.lstrip()
s.rstrip()
s.strip('\\n')
s|upper
s|lower
s.upper()
s.lower()
'éa bC'|capitalize
s.split()|tojson
s.split(' ')|tojson
s|replace(' ', '_')
['a', 1, 2.5]|join(', ')
d|length
n|default('z')
nothing|default('z')
s is iterable
s is sequence
d is iterable
d is sequence
n is iterable
t is number
d.get('q')
d.get('q', 3)
'a\\nb'|indent(2)
7 / 2
4 / 2
f|int
d.c|list|length
'x' if n else ''
('x' if n) ~ 'y'
""".strip().splitlines()
SORTED_KEYS = "{% for key, _ in {'b': 1, 'Z': 2, 'a': 3} | dictsort %}{{ key }}{% endfor %}"
TEMPLATE = (
    "{{ messages[-1].content }}:"
    + SORTED_KEYS
    + "".join(
        f"{{% if case == {index} %}}{{{{ {expression} }}}}{{% endif %}}"
        for index, expression in enumerate(EXPRESSIONS)
    )
)
