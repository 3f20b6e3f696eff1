"""Real Prometheus and VictoriaMetrics, fed exact values through remote write."""

import struct
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import cramjam
import httpx
import yaml

from lab.processes import Process, free_port
from lab.tools import program


@dataclass(frozen=True)
class Series:
    """A gauge at `value`, or a counter that grows by `rate` a second.

    Samples run from the past into the future, so `rate()` gives that slope for the whole of a run.
    """

    name: str
    labels: Mapping[str, str]
    value: float = 0.0
    rate: float = 0.0
    since: int = -360
    until: int = 1500
    step: int = 30


def _varint(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes(out) + bytes([number])


def _field(tag: int, payload: bytes) -> bytes:
    return bytes([tag << 3 | 2]) + _varint(len(payload)) + payload


@lru_cache(maxsize=4096)
def _label(name: str, value: str) -> bytes:
    return _field(1, _field(1, name.encode()) + _field(2, value.encode()))


@lru_cache(maxsize=4096)
def _samples(now: int, value: float, rate: float, since: int, until: int, step: int) -> bytes:
    return b"".join(
        # Counters start well above zero, or rate() would not extrapolate to the edge of its range.
        _field(
            2, b"\x09" + struct.pack("<d", value + rate * (at - since + 1000)) + b"\x10" + _varint((now + at) * 1000)
        )
        for at in range(since, until + 1, step)
    )


def _encode(series: Series, now: int) -> bytes:
    labels = b"".join(_label(*pair) for pair in sorted({**series.labels, "__name__": series.name}.items()))
    return _field(1, labels + _samples(now, series.value, series.rate, series.since, series.until, series.step))


class Store:
    process: Process

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        self.http = httpx.Client(base_url=self.url, timeout=300, trust_env=False)

    def wait_until_ready(self) -> None:
        self.process.wait_until(lambda: self.http.get("/api/v1/query", params={"query": "1"}).is_success)

    def stop(self) -> None:
        self.process.stop()

    def write(self, series: Iterable[Series]) -> None:
        now, rest = int(time.time()), iter(series)
        headers = {"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf"}
        while batch := b"".join(_encode(each, now) for each in islice(rest, 5000)):
            response = self.http.post(
                "/api/v1/write", content=bytes(cramjam.snappy.compress_raw(batch)), headers=headers
            )
            if not response.is_success:
                raise RuntimeError(f"remote write failed: {response.text}")

    def query(self, query: str) -> list[dict[str, Any]]:
        response = self.http.post("/api/v1/query", data={"query": query})
        response.raise_for_status()
        return list(response.json()["data"]["result"])


class Prometheus(Store):
    def __init__(self, folder: Path, config: Mapping[str, Any] | None = None) -> None:
        super().__init__(folder)
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(dict(config or {})))
        command = [
            program("prometheus"),
            f"--config.file={folder / 'prometheus.yaml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={self.address}",
            "--web.enable-remote-write-receiver",
        ]
        self.process = Process(command, folder / "prometheus.log")
        self.wait_until_ready()

    def fill_heap(self, fraction: float) -> None:
        """Collects garbage, then makes as much as takes it this far towards its next collection."""

        def memory(name: str) -> float:
            return float(self.http.get("/metrics").text.split(f"\ngo_memstats_{name} ")[1].split()[0])

        self.http.get("/debug/pprof/heap?gc=1").raise_for_status()
        goal = memory("alloc_bytes_total") + fraction * (memory("next_gc_bytes") - memory("heap_alloc_bytes"))
        while memory("alloc_bytes_total") < goal:
            self.query("count_over_time(vector(1)[1d:1s])")


class VictoriaMetrics(Store):
    def __init__(self, folder: Path, executable: str) -> None:
        super().__init__(folder)
        command = [executable, f"-storageDataPath={folder / 'data'}", f"-httpListenAddr={self.address}"]
        self.process = Process(command, folder / "victoria-metrics.log")
        self.wait_until_ready()

    def write(self, series: Iterable[Series]) -> None:
        super().write(series)
        time.sleep(1.5)  # Ingestion is asynchronous.
        self.http.get("/internal/force_flush").raise_for_status()
        time.sleep(1.5)
