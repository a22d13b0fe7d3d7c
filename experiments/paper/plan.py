"""What to measure: the profiles, and the plan that the host hands to the lab."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

# In the order of running. An image without Pillow is then found out by the first boot.
EXPERIMENTS = ("pillow", "cow", "boot", "start")

# Our default, and the paper's recipe.
PAGE_FLAGS = {"huge": "--thp", "4k": "--no-thp"}
PAGE_SIZE = 4096

FORK_POINTS = {
    "never": "never",
    "boot": "after boot",
    "interpreter": "after the interpreter starts",
    "imports": "after the imports",
}


class UsageError(Exception):
    """Something that the user gave will not do."""


@dataclass(frozen=True)
class Profile:
    start_sizes: list[int]  # MiB
    start_boots: int
    start_clones: int
    cow_pages: int
    cow_bytes: int
    cow_forks: int
    boot_runs: int
    pillow_guests: int
    pillow_size: list[int]
    pillow_passes: int
    pillow_memory: int  # MiB, besides what the image takes
    pillow_rounds: dict[str, int]  # for each kind of page


PROFILES = {
    "tiny": Profile(
        start_sizes=[128],
        start_boots=1,
        start_clones=2,
        cow_pages=256,
        cow_bytes=128,
        cow_forks=2,
        boot_runs=1,
        pillow_guests=2,
        pillow_size=[48, 32],
        pillow_passes=2,
        pillow_memory=64,
        pillow_rounds={"huge": 1},
    ),
    "default": Profile(
        start_sizes=[128, 256, 512, 1024],
        start_boots=3,
        start_clones=10,
        cow_pages=2048,
        cow_bytes=128,
        cow_forks=20,
        boot_runs=3,
        pillow_guests=4,
        pillow_size=[128, 80],
        pillow_passes=3,
        pillow_memory=64,
        pillow_rounds={"huge": 3, "4k": 1},
    ),
    "paper": Profile(
        start_sizes=[128, 256, 512, 1024, 1536, 2048],
        start_boots=20,
        start_clones=100,
        cow_pages=65536,
        cow_bytes=128,
        cow_forks=100,
        boot_runs=20,
        pillow_guests=64,
        pillow_size=[2560, 1600],
        pillow_passes=2,
        pillow_memory=768,
        pillow_rounds={"huge": 5, "4k": 5},
    ),
}


@dataclass(frozen=True)
class Plan:
    profile_name: str
    profile: Profile
    experiments: list[str]
    workload: str  # a module of paper.guest
    origins: dict[str, str]  # where each input came from: "kernel", "debian", "image" and "python"
    memory: dict[str, int]  # the MiB of RAM that it takes to unpack "image" and "python"

    def save(self, folder: Path) -> None:
        (folder / "plan.json").write_text(json.dumps(asdict(self), indent=2) + "\n")

    @staticmethod
    def from_fields(fields: dict[str, Any]) -> "Plan":
        return replace(Plan(**fields), profile=Profile(**fields["profile"]))

    @staticmethod
    def load(folder: Path) -> "Plan":
        return Plan.from_fields(json.loads((folder / "plan.json").read_text()))
