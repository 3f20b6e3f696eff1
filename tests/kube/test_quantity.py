import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapter.kube.quantity import LARGEST, bytes_quantity, decimal_quantity, metric_quantity, parse_quantity


@pytest.mark.parametrize(
    ("value", "text"),
    [
        *[(0, "0"), (0.0004, "400u"), (0.25, "250m"), (1.005, "1005m"), (-0.5, "-500m"), (1500, "1500"), (2000, "2k")],
        *[(1234567, "1234567"), (2e16, "9P"), (-1e300, "-9P"), (30.000000000004, "30"), (1e-12, "0")],
    ],
)
def test_decimal(value, text):
    assert decimal_quantity(value) == metric_quantity(value) == text


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (1000, "1k"), (1023, "1023"), (2000, "2000"), (1572864, "1536Ki"), (2**20 + 0.4, "1Mi")],
)
def test_bytes(value, text):
    assert bytes_quantity(value) == text


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_value_is_canonical_and_close(value):
    text = decimal_quantity(value)
    assert re.fullmatch(r"0|-?[1-9][0-9]*(?<!000)[numkMGTP]?", text)
    assert parse_quantity(text) == pytest.approx(max(-LARGEST, min(value, LARGEST)), rel=1e-11, abs=1e-9)


@given(st.floats(0, 1e18))
def test_memory_is_whole_bytes(value):
    assert parse_quantity(bytes_quantity(value)) == round(min(value, LARGEST))


@pytest.mark.parametrize("text", ["", "1K", "NaN", "1mi", "1 Mi", "e3"])
def test_refused(text):
    with pytest.raises(ValueError, match="not a Kubernetes quantity"):
        parse_quantity(text)
