"""Every call's cost and reading, on disk as it happens, so that a probe can be resumed."""

import secrets
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from cabida.core.errors import ConfigError
from cabida.files import read_file
from cabida.probe.readings import Reading


class _StartLine(Struct, tag="start"):
    version: Literal[1]
    seed: int


class _ReservedLine(Struct, tag="reserved"):
    """Tokens counted as spent until they are settled, since a cut-off call may still be billed."""

    tokens: int


class _SettledLine(Struct, tag="settled"):
    tokens: int
    cost_usd: float
    reading: Reading | None


class _FinishedLine(Struct, tag="finished"):
    pass


_Line = _StartLine | _ReservedLine | _SettledLine | _FinishedLine


class Journal:
    def __init__(self, path: Path, *, seed: int | None, resume: bool | None) -> None:
        """Open a journal. With `resume` unset, only an interrupted probe is resumed."""
        self.path = path
        self.spent = self.calls = self._reserved = 0
        self.cost_usd = 0.0
        self.readings: list[Reading] = []
        self.seed = secrets.randbelow(10**9) if seed is None else seed
        self._kept_bytes = 0
        self._writing = False
        lines, size = ([], 0) if resume is False else self._read()
        if resume and not lines:
            raise ConfigError("There is no earlier probe of this deployment and task to resume.")
        if lines and (resume or not isinstance(lines[-1], _FinishedLine)):
            self._kept_bytes = size
            for line in lines:
                self._apply(line)

    def _read(self) -> tuple[list[_Line], int]:
        try:
            content = read_file(self.path) if self.path.exists() else b""
            # A last line without its end was being written when the probe was killed.
            complete = content[: content.rfind(b"\n") + 1]
            return msgspec.json.Decoder(_Line).decode_lines(complete), len(complete)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise ConfigError(
                f"Cannot resume from {self.path}: {error}. Start again with --fresh."
            ) from None

    def reserve(self, tokens: int) -> None:
        self._write(_ReservedLine(tokens))

    def settle(self, tokens: int, cost_usd: float, reading: Reading | None) -> None:
        self._write(_SettledLine(tokens, cost_usd, reading))

    def finish(self) -> None:
        self._write(_FinishedLine())

    def _apply(self, line: _Line) -> None:
        match line:
            case _StartLine(seed=seed):
                self.seed = seed
            case _ReservedLine(tokens):
                self.spent = self.spent + tokens
                self._reserved = tokens
                self.calls += 1
            case _SettledLine(tokens, cost_usd, reading):
                self.spent += tokens - self._reserved
                self.cost_usd += cost_usd
                self.readings += [reading] if reading else []

    def _write(self, line: _Line) -> None:
        lines = [line] if self._writing or self._kept_bytes else [_StartLine(1, self.seed), line]
        try:
            self.path.parent.mkdir(exist_ok=True)
            with self.path.open("ab") as file:
                if not self._writing:
                    file.truncate(self._kept_bytes)
                file.write(msgspec.json.Encoder().encode_lines(lines))
        except OSError as error:
            raise ConfigError(f"Cannot write {self.path}: {error.strerror}.") from None
        self._writing = True
        self._apply(line)
