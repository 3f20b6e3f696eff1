import contextlib

import gotpl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapter.rules.templates import Template

FIELDS = {"Series": "s", "LabelMatchers": ' a="b" ', "GroupBy": "", "GroupBySlice": ["a", "b"]}
PLAIN = [
    "<<.Series>>",
    "<<- .GroupBy ->>",
    "<< .LabelMatchers\n>>",
    "<<-.Series>>",
    "<<.Series  ->>",
    *["<", ">", "-", "x"],
]
ACTIONS = [
    *["range 9", "range .GroupBySlice", "if .Series", "with .GroupBy", "else", "end", "end", "break", "/* >> */"],
    *['define "a"', 'template "a" .', 'block "b" .', "$x := .Series", "$x = print $x $x", "$x", "index . 1", "len 1"],
    *['printf "%[1]*d %q" 9 . nil', "printf", "js .", "slice .Series 2", "call .Series", "1e999", "'\\x'", "print nil"],
]


def by_gotpl(source):
    return gotpl.Template(source, delimiters=("<<", ">>"), missing_key="error").render(FIELDS)


def calls(levels, width):
    """Each template calls the next one several times."""
    defined = (f'<<define "{n}">>' + f'<<template "{n + 1}">>' * width + "<<end>>" for n in range(levels))
    return "".join(defined) + f'<<define "{levels}">><<end>><<template "0">>'


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*PLAIN, " ", "\n\t"]), max_size=7).map("".join))
def test_a_plain_template_gives_what_gotpl_gives(source):
    try:
        expected = by_gotpl(source)
    except gotpl.TemplateError:
        with pytest.raises(ValueError):
            Template(source).render(**FIELDS)
    else:
        assert Template(source).render(**FIELDS) == expected


@settings(max_examples=300)
@given(st.lists(st.sampled_from(ACTIONS), max_size=6))
def test_any_template_runs_or_is_refused(actions):
    source = "".join(f"<<{action}>>" for action in actions)
    with contextlib.suppress(ValueError):
        assert Template(source).render(**FIELDS) == by_gotpl(source)


@pytest.mark.parametrize(
    "source",
    [
        calls(2, 2),
        '<<printf "%s{%5s} %v %d" .Series .GroupBy .GroupBySlice 7 | print 1 2 | urlquery>>',
        "<<range $i, $label := .GroupBySlice>><<range 50>><<if $i>>,<<end>><<$label>><<end>><<end>>",
    ],
)
def test_a_modest_program_runs(source):
    assert Template(source).render(**FIELDS) == by_gotpl(source)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (
            '<<define "a">><<if lt (len .) 15>>'
            + '<<template "a" print . "x">>' * 8
            + '<<end>><<end>><<template "a" "">>',
            "depth",
        ),
        (calls(15, 8), "depth"),
        ('<<$x := "ab">><<range 60>><<$x = print $x $x>><<end>>', "builds more"),
        ('<<$x := "ab">>' + '<<$x = printf "%[1]s%[1]s%[1]s" $x>>' * 40, "builds more"),
        ('<<$x := "\\\\">><<range 60>><<$x = js $x>><<end>>', "builds more"),
        ('<<printf "%9999999999d" 1>>', "builds more"),
        ('<<printf "%.*f" 9999999999 1.0>>', "builds more"),
        ("<<range 9999>><<range 9999>><<range 9999>><<end>><<end>><<end>>", "iteration"),
        ("<<range 90000>>" + "<<$x := 1>>" * 1000 + "<<end>>", "iteration"),
        ("<<.LabelMatchers>>" * 100_000, "between << and >>"),
    ],
    ids=lambda value: value[:30],
)
@pytest.mark.slow
def test_a_runaway_template_loads_and_is_stopped_when_it_runs(source, cause):
    template = Template(source)
    with pytest.raises(ValueError, match=cause):
        template.render(**FIELDS)
