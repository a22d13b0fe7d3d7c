"""The rows of each CSV file, and the record that goes with an experiment's files."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_type_hints

from paper.plan import UsageError


class Boot(NamedTuple):
    """boot.csv: the parts add up to the time to user space."""

    monitor: str
    kernel: str
    monitor_ms: float
    early_ms: float
    kernel_ms: float
    total_ms: float


class Cold(NamedTuple):
    """start-cold.csv"""

    pages: str
    memory_mib: int
    user_space_ms: float
    first_result_ms: float


class Clone(NamedTuple):
    """start-clones.csv"""

    pages: str
    memory_mib: int
    filled: float
    pause_ms: float
    fork_ms: float
    start_ms: float
    first_exit_ms: float
    first_result_ms: float
    host_faults: int


class Write(NamedTuple):
    """cow.csv: `case` is control, or a clone's first or second pass."""

    pages: str
    case: str
    write_ms: float
    host_faults: int


class Batch(NamedTuple):
    """pillow.csv: all the guests of one fork point in one round."""

    pages: str
    fork_point: str
    round: int
    guests: int
    cpu_s: float
    source_cpu_s: float
    memory_mib: float
    wall_s: float


class Step(NamedTuple):
    """pillow-steps.csv: what a guest's own process cost the host. The steps are launch, setup and passes."""

    pages: str
    fork_point: str
    round: int
    guest: int
    step: str
    pass_number: int
    benchmark_ms: float
    cpu_s: float
    host_faults: int


class Suite(NamedTuple):
    """pillow-suites.csv"""

    pages: str
    fork_point: str
    round: int
    guest: int
    pass_number: int
    suite: str
    time_ms: float
    checksum: str


Row = TypeVar("Row", bound=NamedTuple)
Tables = Sequence[Sequence[NamedTuple]]

FILES: dict[type, str] = {
    Boot: "boot.csv",
    Cold: "start-cold.csv",
    Clone: "start-clones.csv",
    Write: "cow.csv",
    Batch: "pillow.csv",
    Step: "pillow-steps.csv",
    Suite: "pillow-suites.csv",
}


def files_of(experiment: str) -> list[str]:
    return [name for name in FILES.values() if name.startswith(experiment)]


def discard(folder: Path, experiment: str) -> None:
    for name in f"{experiment}.json", f"{experiment}.png", *files_of(experiment):
        (folder / name).unlink(missing_ok=True)


def save(folder: Path, experiment: str, tables: Tables, record: dict[str, Any]) -> None:
    """The record comes last: it marks the experiment as complete."""
    for rows in tables:
        with (folder / FILES[type(rows[0])]).open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(rows[0]._fields)
            writer.writerows(
                [round(cell, 4) if isinstance(cell, float) else cell for cell in row] for row in rows
            )
    (folder / f"{experiment}.json").write_text(json.dumps(record, indent=2) + "\n")


def load(folder: Path, kind: type[Row]) -> list[Row]:
    path, columns = folder / FILES[kind], get_type_hints(kind)
    with path.open(newline="") as file:
        reader = csv.DictReader(file)
        try:
            rows = [kind._make(parse(row[name]) for name, parse in columns.items()) for row in reader]
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(f"{path}, line {reader.line_num}: a bad or missing value ({error})") from error
    if not rows:
        raise UsageError(f"{path} has no samples; run its experiment again")
    return rows


def load_record(folder: Path, experiment: str) -> dict[str, Any] | None:
    path = folder / f"{experiment}.json"
    try:
        return dict(json.loads(path.read_text())) if path.exists() else None
    except (TypeError, ValueError) as error:
        raise UsageError(f"{path} is damaged: {error}") from error


def where(rows: Sequence[Row], **wanted: object) -> list[Row]:
    return [row for row in rows if all(getattr(row, name) == value for name, value in wanted.items())]


def column(rows: Sequence[NamedTuple], name: str) -> list[float]:
    return [getattr(row, name) for row in rows]


def distinct(rows: Sequence[NamedTuple], name: str) -> list[Any]:
    return list(dict.fromkeys(getattr(row, name) for row in rows))
