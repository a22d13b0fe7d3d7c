"""The architectures that an image can be for, and what each tool calls them."""

import platform
from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    name: str  # ours
    machine: str  # uname's, which wheels and library folders use too
    debian: str  # which container images use too
    elf_machine: int
    kernel: str  # our guest kernel's file
    cache_key: tuple[bytes, ...]  # what keeps its cache entries apart

    @property
    def platform(self) -> str:
        return f"linux/{self.debian}"

    @property
    def triplet(self) -> str:
        return f"{self.machine}-linux-gnu"


X86_64 = Architecture("x86_64", "x86_64", "amd64", 62, "bzImage", ())
ARM64 = Architecture("arm64", "aarch64", "arm64", 183, "Image", (b"arm64",))
ALL = (X86_64, ARM64)
BY_NAME = {name: arch for arch in ALL for name in (arch.name, arch.machine, arch.debian)}
HOST = BY_NAME.get(platform.machine(), X86_64)
