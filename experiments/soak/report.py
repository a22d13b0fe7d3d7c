"""The soak's findings. The file is whole at every moment, so a run that is cut short still leaves one."""

import json
import time
from dataclasses import dataclass, field
from pathlib import Path

from harness import backend

from .growth import Growth, Sample, judge


@dataclass
class Stage:
    name: str
    wanted: int
    forks: int = 0
    made: int = 0
    right: int = 0
    sampled: int = 0
    began: float = field(default_factory=time.monotonic)
    seconds: float = 0
    warm: list[Sample] = field(default_factory=list)
    later: list[Sample] = field(default_factory=list)

    def growth(self) -> list[Growth]:
        return judge(self.warm, self.later, self.forks)

    def __str__(self) -> str:
        rate = self.made / self.seconds if self.seconds else 0
        return (
            f"{self.name}: {self.right} of {self.wanted} right in {self.seconds:.0f} s, {rate:.1f} a second"
        )


@dataclass
class Report:
    path: Path
    failures: list[str]
    stages: list[Stage] = field(default_factory=list)
    load: dict[str, int] = field(default_factory=dict)

    def has_passed(self) -> bool:
        return not self.failures and all(
            stage.right == stage.wanted and all(row.ok for row in stage.growth()) for stage in self.stages
        )

    def write(self, finished: bool = False) -> None:
        stages = {
            stage.name: {
                "wanted": stage.wanted,
                "right": stage.right,
                "seconds": round(stage.seconds, 1),
                "growth": [row._asdict() for row in stage.growth()],
            }
            for stage in self.stages
        }
        whole = {
            "backend": backend(),
            "finished": finished,
            "passed": finished and self.has_passed(),
            "failures": self.failures,
            "load": self.load,
            **stages,
        }
        draft = self.path.with_name(self.path.name + ".new")
        draft.write_text(json.dumps(whole, indent=1) + "\n")
        draft.replace(self.path)

    def show(self) -> None:
        print(f"\n{backend()}")
        for stage in self.stages:
            head = f"{'':26}{'warm-up':>9}{'last':>9}{'most':>9}{'growth':>9}"
            print(f"\n{stage}\n{head if stage.later else 'It ended within its warm-up.'}")
            for row in stage.growth():
                numbers = "".join(f"{number:9}" for number in row[1:-1])
                print(f"{row.what:26}{numbers}{'' if row.ok else '  too much'}")
        print("\nThe source's load:", ", ".join(f"{count} {what}" for what, count in self.load.items()))
        print(*self.failures, f"{len(self.failures)} failures; the report is in {self.path}", sep="\n")
        print("PASSED" if self.has_passed() else "FAILED")
