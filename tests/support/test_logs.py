import json
import logging

from hypothesis import given
from hypothesis import strategies as st

from adapter.support.logs import LineFormatter, RepeatLimit


def record(*arguments):
    return logging.LogRecord("adapter", logging.WARNING, "", 0, "%s failed", arguments, None)


@given(st.text())
def test_any_text_stays_on_one_printable_line(text):
    assert LineFormatter(as_json=False).format(record(text)).isprintable()
    assert json.loads(LineFormatter(as_json=True).format(record(text)))["message"] == f"{text} failed"


def test_a_fault_is_repeated_once_a_minute_with_its_count(monkeypatch):
    limit, now = RepeatLimit(), [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    assert [limit.filter(record(each)) for each in "aaba"] == [True, False, True, False]
    now[0] = 61
    assert limit.filter(again := record("a"))
    assert "2 more like it" in LineFormatter(as_json=False).format(again)
