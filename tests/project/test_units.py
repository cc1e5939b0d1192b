import pytest

from pytest_devperf import units
from pytest_devperf.errors import InputError


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.parse_size, "256MiB", 256 << 20),
        (units.parse_size, "1.5 GiB", 3 << 29),
        (units.parse_size, "512mb", 512_000_000),
        (units.parse_size, "32768K", 32 << 20),
        (units.parse_tolerance, "10 %", 10),
        (units.parse_tolerance, 0, 0),
        (units.parse_seconds, "500ms", 0.5),
        (units.parse_bandwidth, "4.8 TB/s", 4800),
        (units.parse_count, "4.0", 4),
    ],
)
def test_values(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize("text", ["", "nan", "inf", "1e999", "-1", "1,5", "ten", "5 parsecs", True])
@pytest.mark.parametrize(
    "parse", [units.parse_size, units.parse_tolerance, units.parse_seconds, units.parse_count]
)
def test_refusals(parse, text):
    with pytest.raises(InputError, match="expected"):
        parse(text)
