"""A temporary folder and a clean-up stack that also unwinds on Ctrl-C, SIGTERM and a closed terminal."""

import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def scratch() -> Iterator[tuple[Path, ExitStack]]:
    for number in _SIGNALS:
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="metrics-adapter-lab-") as folder, ExitStack() as cleanup:
        try:
            yield Path(folder), cleanup
        finally:
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_IGN)
