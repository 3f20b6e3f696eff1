"""What is wrong with a rule file, and where."""

from dataclasses import dataclass
from typing import Literal

from adapter.support.errors import ConfigError

KeyPath = tuple[str | int, ...]


@dataclass(frozen=True, order=True)
class Problem:
    file: str
    line: int
    severity: Literal["error", "warning"]
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


class RuleFileError(ConfigError):
    def __init__(self, problems: list[Problem]) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


def spell(path: KeyPath) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")


class Report:
    """Collects problems, so that one run shows them all."""

    MAX_ERRORS = 50

    def __init__(self, file: str) -> None:
        self.file = file
        self.lines: dict[KeyPath, int] = {}
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []

    def line_of(self, path: KeyPath) -> int:
        while path and path not in self.lines:
            path = path[:-1]
        return self.lines.get(path, 1)

    def error(self, path: KeyPath, message: str, line: int = 0) -> None:
        self.errors.append(Problem(self.file, line or self.line_of(path), "error", _about(path, message)))
        if len(self.errors) >= self.MAX_ERRORS:
            self.raise_errors()

    def warn(self, path: KeyPath, message: str) -> None:
        self.warnings.append(Problem(self.file, self.line_of(path), "warning", _about(path, message)))

    def fatal(self, line: int, message: str) -> RuleFileError:
        return RuleFileError([Problem(self.file, line, "error", message)])

    def raise_errors(self) -> None:
        if self.errors:
            raise RuleFileError(sorted(set(self.errors)))


def _about(path: KeyPath, message: str) -> str:
    return f"{spell(path)}: {message}" if path else message
