"""Drawing for people: colour on a terminal, plain lines in a pipe. Others' text is never markup or control codes."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec
from rich.console import Console
from rich.padding import Padding
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn
from rich.table import Table
from rich.text import Text

from adapter.support.logs import printable

GOOD, WARNING, BAD, QUIET, STRONG = "green", "yellow", "bold red", "dim", "bold"

Part = str | tuple[str, str]


def styled(*parts: Part) -> Text:
    return Text.assemble(*((printable(p), "") if isinstance(p, str) else (printable(p[0]), p[1]) for p in parts))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 or noun.endswith('series') else 's'}"


def some(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


class Terminal:
    def __init__(self, *, stderr: bool = False) -> None:
        self._is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
        self._console = Console(stderr=stderr, highlight=False, width=None if self._is_terminal else 100_000)

    def line(self, *parts: Part, indent: int = 0) -> None:
        text = styled(*parts)
        if self._is_terminal and indent:
            self._console.print(Padding(text, (0, 0, 0, indent), expand=False))
        else:
            self._console.print(Text(" " * indent) + text, soft_wrap=True)

    def table(self, rows: Iterable[Sequence[Part]], head: Sequence[str] = (), indent: int = 0) -> None:
        table = Table(box=None, pad_edge=False, show_header=bool(head), header_style=STRONG)
        cells = [[styled(cell) for cell in row] for row in rows]
        for title in head or [""] * len(cells[0] if cells else ()):
            table.add_column(title, overflow="fold")
        for row in cells:
            table.add_row(*row)
        with self._console.capture() as captured:
            self._console.print(Padding(table, (0, 0, 0, indent), expand=False))
        for line in captured.get().splitlines():
            print(line.rstrip(), file=self._console.file)


def print_json(report: object) -> None:
    print(json.dumps(msgspec.to_builtins(report), indent=2))


@contextlib.contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Yields the function that marks one step as done. Shown only on a terminal, and erased afterwards."""
    counting = (BarColumn(), MofNCompleteColumn()) if total else ()
    bar = Progress(
        SpinnerColumn(),
        TextColumn(label),
        *counting,
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    )
    with bar:
        task = bar.add_task(label, total=total)
        yield lambda: bar.advance(task)
