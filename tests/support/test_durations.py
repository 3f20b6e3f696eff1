import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapter.support.durations import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"), [("0s", 0), ("500ms", 0.5), ("1m30s", 90), ("5m0s", 300), ("1h0m0s", 3600), ("1.5s", 1.5)]
)
def test_as_go_writes_them(text, seconds):
    assert (parse_duration(text), format_duration(seconds)) == (seconds, text)


@pytest.mark.parametrize("text", ["", "5", "1d", "-1s", "1 s", "s", "1e3s", "9" * 30 + "h", "1s\n"])
def test_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


@given(st.integers(0, 10**9))
def test_round_trip(millis):
    assert parse_duration(format_duration(millis / 1000)) == pytest.approx(millis / 1000)
