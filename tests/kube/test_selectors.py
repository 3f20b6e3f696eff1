import contextlib
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapter.kube.selectors import (
    format_selector,
    from_object,
    matches,
    parse_field_selector,
    parse_selector,
    selector_bytes,
    to_object,
)
from adapter.support.errors import BadRequest
from tests.strategies import selectors

KEYS, VALUES = ["a", "in", "app.kubernetes.io/name"], ["", "1", "a.b", "notin"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[("", True), ("a=1", True), (" a == 1 ", True), ("a!=1", False), ("x!=1", True), ("a in (2, 1)", True)],
        *[("x notin (1)", True), ("a", True), ("!a", False), ("a>0,a<2", True), ("empty>0", False), ("empty=", True)],
        *[("x=", False), ("empty in ()", True), ("empty in (a,)", True), ("a=1,a=2", False)],
    ],
)
def test_meaning(text, expected):
    assert matches(parse_selector(text), {"a": "1", "empty": ""}) == expected


@pytest.mark.parametrize(
    "text",
    ["a,", ",a", "!a=1", "a in (", "a in 1", "a=b c", 'a="b"', "a>b", "a=b/c", "__name__=a", "A.b/c", "a=" + "b" * 64],
)
def test_refused(text):
    with pytest.raises(BadRequest):
        parse_selector(text)


@given(selectors(KEYS, VALUES), st.dictionaries(st.sampled_from(KEYS), st.sampled_from(VALUES)))
def test_round_trips(selector, labels):
    assert parse_selector(format_selector(selector)) == selector
    assert matches(from_object(to_object(selector)), labels) == matches(selector, labels)


@given(st.text('ab1=!,()<> in\\\n"é') | st.text())
def test_any_text_parses_or_is_a_bad_request(text):
    with contextlib.suppress(BadRequest):
        selector = parse_selector(text)
        assert parse_selector(format_selector(selector)) == selector
    with contextlib.suppress(BadRequest):
        assert all(each.key.startswith("metadata.") for each in parse_field_selector(text))


def test_field_selectors():
    found = parse_field_selector(r"metadata.name==a\,b,,metadata.namespace!=c")
    assert [tuple(each) for each in found] == [("metadata.name", "=", ("a,b",)), ("metadata.namespace", "!=", ("c",))]


@pytest.mark.slow
@given(st.sets(st.integers(0, 200).map(str), min_size=17), st.none() | st.integers(0, 200).map(str))
def test_a_term_with_many_values_means_the_same(values, value):
    labels = {} if value is None else {"a": value}
    for operator, expected in (("in", value in values), ("notin", value not in values)):
        selector = parse_selector(f"a {operator} ({','.join(values)})")
        assert matches(selector, labels) == matches(from_object(to_object(selector)), labels) == expected


@pytest.mark.slow
def test_a_selectors_size_is_known_and_nothing_keeps_it():
    tracemalloc.start()
    try:
        selector = parse_selector(",".join(f"k{key} in ({','.join(map(str, range(1000)))})" for key in range(10)))
        size, held = selector_bytes(selector), tracemalloc.get_traced_memory()[0]
        del selector
        for number in range(500):
            parse_selector(",".join(f"k{number}-{key}" for key in range(30)))
        left = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/adapter/kube/*")])
    finally:
        tracemalloc.stop()
    assert 0.7 < size / held < 1.5
    assert sum(trace.size for trace in left.traces) < 50_000
