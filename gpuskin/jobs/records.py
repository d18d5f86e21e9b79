"""What an earlier run finished: one small record for each input, written after its outputs."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import gpuskin
from gpuskin.io.files import reading
from gpuskin.io.output import plain, write_text
from gpuskin.io.stacks import stack_files
from gpuskin.jobs.items import Item, Result

RECORD_FORMAT = 1
RECORDS = ".gpuskin"
_STORED = ("figures", "extras", "libraries", "device", "seconds")


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(plain(content), default=str).encode()).hexdigest()[:32]


def settings_digest(settings: Any) -> str:
    """Return a digest of the version and of `settings`, in which a file stands for its content."""
    values = {field.name: getattr(settings, field.name) for field in fields(settings)}
    for name, value in values.items():
        if isinstance(value, Path) and value.is_file():
            with reading(value), value.open("rb") as file:
                values[name] = hashlib.file_digest(file, "sha256").hexdigest()
        elif isinstance(value, Path):
            values[name] = value.resolve()
    return _digest([gpuskin.__version__, values])


def inputs_digest(item: Item) -> str:
    """Return a digest that changes whenever one of an item's files does, without reading them."""
    stamps = []
    for role, path in [("", item.path), *sorted(item.companions.items())]:
        with reading(path):
            stamps.append([role, path.resolve()])
            for file in stack_files(path) if path.is_dir() else [path]:
                # A copy can keep its modification time, but not its change time.
                status = file.stat()
                stamps.append([file.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    return _digest(stamps)


def _stamp(path: Path) -> list[int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]


@dataclass(frozen=True)
class Records:
    """The records of one command in the output folder `out`, and the digest of its settings."""

    out: Path
    command: str
    settings: str

    def _path(self, item: Item) -> Path:
        return self.out / RECORDS / f"{_digest([self.command, item.name])}.json"

    def _load(self, item: Item) -> dict[str, Any]:
        try:
            record = json.loads(self._path(item).read_bytes())
        except (OSError, ValueError):
            return {}
        usable = isinstance(record, dict) and record.get("format_version") == RECORD_FORMAT
        return record if usable else {}

    def _intact(self, record: dict[str, Any]) -> list[Path]:
        """Return the recorded outputs that are still as they were written."""
        return [
            self.out / name
            for name, stamp in record.get("outputs", {}).items()
            if Path(name).anchor == ""
            and ".." not in Path(name).parts
            and _stamp(self.out / name) == stamp
        ]

    def _name(self, path: Path) -> str:
        return path.relative_to(self.out).as_posix()

    def _current(self, item: Item) -> dict[str, str]:
        return {"settings": self.settings, "inputs": item.digest, "place": self._name(item.out)}

    def _result(self, item: Item, record: dict[str, Any]) -> Result | None:
        if any(record.get(key) != value for key, value in self._current(item).items()):
            return None
        written = [self.out / name for name in record["outputs"]]
        return Result(replace(item, written=written), **{name: record[name] for name in _STORED})

    def recall(self, item: Item) -> Result | None:
        """Return an item's earlier result, if it is complete and nothing has changed since."""
        record = self._load(item)
        result = self._result(item, record)
        if result is None or self._intact(record) != result.item.written:
            return None
        return replace(result, skipped=True)

    def fetch(self, item: Item) -> Result | None:
        """Return the result that another machine has just recorded."""
        # Opening the folder makes NFS forget that it lacked this record a moment ago.
        with suppress(OSError):
            os.scandir(self.out / RECORDS).close()
        return self._result(item, self._load(item))

    def reopen(self, item: Item) -> Item:
        """Return `item` ready to be redone. Outputs of an input that has since changed are removed.

        Those that only have other settings stay until they are replaced, so that a mistyped option
        costs nothing.
        """
        record = self._load(item)
        outputs = self._intact(record)
        if record and record.get("inputs") != item.digest:
            for path in reversed(outputs):  # The summary was written last, and goes first.
                with suppress(OSError):
                    path.unlink()
        return replace(item, written=[], replaceable=frozenset(outputs))

    def save(self, result: Result) -> None:
        """Record that `result` is complete."""
        item = result.item
        stamps = {self._name(path): _stamp(path) for path in item.written}
        record = {
            "format_version": RECORD_FORMAT,
            **self._current(item),
            "outputs": {name: stamp for name, stamp in stamps.items() if stamp},
            **{name: getattr(result, name) for name in _STORED},
        }
        write_text(self._path(item), json.dumps(record))
