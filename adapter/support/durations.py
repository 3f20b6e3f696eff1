"""Go's durations and Kubernetes' timestamps. Seconds are the unit everywhere else."""

import re
import time
from functools import lru_cache

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_TERM = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h)")
_DURATION = re.compile(rf"\+?(?:0|(?:{_TERM.pattern})+)")
_LONGEST = 2**63 / 1e9


def parse_duration(text: str) -> float:
    if len(text) <= 64 and _DURATION.fullmatch(text):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in _TERM.findall(text))
        if seconds <= _LONGEST:
            return seconds
    raise ValueError(f"{text[:64]!r} is not a duration such as 500ms, 30s or 1h30m")


def format_duration(seconds: float) -> str:
    millis = round(seconds * 1000)
    if 0 < millis < 1000:
        return f"{millis}ms"
    minutes, millis = divmod(millis, 60_000)
    hours, minutes = divmod(minutes, 60)
    larger = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{larger}{millis / 1000:g}s"


@lru_cache(maxsize=64)
def format_time(unix_seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix_seconds))
