"""Checks the user's choices on the host, and lays out all that the lab needs in FOLDER/inputs."""

import argparse
import dataclasses
import os
import py_compile
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import BASE_IMAGE, BUILD, KERNEL, LKVM

from paper import initramfs
from paper.plan import EXPERIMENTS, PAGE_SIZE, PROFILES, Plan, Profile, UsageError

PACKAGE = Path(__file__).parent
PROBE = BUILD / "guest/paper/probe"
PILLOW_IMAGE = BUILD / "guest/paper/pillow.cpio"
DEBIAN_KERNEL = BUILD / "tests/debian-cloud"

# The variable, the field of Profile that it sets, its experiment and its largest value
NUMBERS = (
    ("PAGES", "cow_pages", "cow", 1 << 24),
    ("BYTES", "cow_bytes", "cow", PAGE_SIZE),
    ("FORKS", "cow_forks", "cow", 100_000),
    ("GUESTS", "pillow_guests", "pillow", 4096),
)
VARIABLES = ("PROFILE", "EXPERIMENTS", "KERNEL", "ROOTFS", "PILLOW_PERF", *(name for name, *_ in NUMBERS))


def add_options(parser: argparse.ArgumentParser) -> None:
    """An empty value stands for the default, as an unset variable does in make."""
    for name in VARIABLES:
        parser.add_argument(f"--{name.lower().replace('_', '-')}", default="", help=f"make's {name}")


def _experiments(text: str) -> list[str]:
    names = text.replace(",", " ").split() or EXPERIMENTS
    for name in names:
        if name not in EXPERIMENTS:
            raise UsageError(f"EXPERIMENTS: there is no {name!r}; choose from {', '.join(EXPERIMENTS)}")
    return [name for name in EXPERIMENTS if name in names]


def _need(variable: str, experiment: str, experiments: list[str]) -> None:
    if experiment not in experiments:
        raise UsageError(f"{variable} is for the experiment {experiment}, which EXPERIMENTS leaves out")


def _profile(name: str, options: argparse.Namespace, experiments: list[str]) -> Profile:
    if name not in PROFILES:
        raise UsageError(f"PROFILE: there is no {name!r}; choose from {', '.join(PROFILES)}")
    fields = dataclasses.asdict(PROFILES[name])
    for variable, field, experiment, most in NUMBERS:
        if text := getattr(options, variable.lower()):
            if not (text.isdecimal() and len(text) < 20 and 1 <= int(text) <= most):
                raise UsageError(f"{variable} must be a whole number from 1 to {most}, not {text!r}")
            _need(variable, experiment, experiments)
            fields[field] = int(text)
    return Profile(**fields)


def _file(variable: str, text: str) -> Path | None:
    if text and not os.path.isfile(text):
        raise UsageError(f"{variable}: {text} is not a file")
    return Path(text) if text else None


def _check_kernel(kernel: Path) -> None:
    with kernel.open("rb") as file:
        if file.read(0x206)[0x202:] != b"HdrS":
            raise UsageError(f"KERNEL: {kernel} is not a bzImage")


def _testsuite(text: str) -> Path:
    for folder in Path(text) / "testsuite", Path(text):
        if (folder / "run.py").is_file():
            return folder
    raise UsageError(f"PILLOW_PERF: {text} has no testsuite/run.py; name a checkout of pillow-perf")


def _with_bytecode(name: str, source: Path) -> Iterator[tuple[str, bytes]]:
    """Every cold guest would otherwise compile the file. A Python of another version ignores the bytecode."""
    yield name, source.read_bytes()
    with tempfile.NamedTemporaryFile() as compiled:
        unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
        if py_compile.compile(str(source), compiled.name, name, quiet=2, invalidation_mode=unchecked):
            cached = Path(name).parent / "__pycache__" / f"{source.stem}.{sys.implementation.cache_tag}.pyc"
            yield str(cached), Path(compiled.name).read_bytes()


def python_files(testsuite: Path | None) -> Iterator[tuple[str, bytes]]:
    """The workload, and hyperfork_guest for an image that lacks it, by their names under /hyperfork."""
    sources = [PACKAGE / "__init__.py", *sorted(PACKAGE.glob("guest/*.py"))]
    files = {str(path.relative_to(PACKAGE.parent)): path for path in sources}
    files |= {name: BUILD / "guest/python" / name for name in ("hyperfork_guest.py", "libhyperfork-guest.so")}
    for path in sorted(testsuite.rglob("*")) if testsuite else ():
        assert testsuite
        name = path.relative_to(testsuite)
        if path.is_file() and not {".git", "__pycache__"} & set(name.parts):
            files[f"pillow-perf/{name}"] = path
    for target, path in files.items():
        yield from _with_bytecode(target, path) if path.suffix == ".py" else [(target, path.read_bytes())]


def _shown(path: Path) -> str:
    return str(path.relative_to(BUILD.parent) if path.is_relative_to(BUILD) else path)


def prepare(folder: Path, options: argparse.Namespace) -> None:
    experiments = _experiments(options.experiments)
    profile_name = options.profile or "default"
    profile = _profile(profile_name, options, experiments)
    kernel = _file("KERNEL", options.kernel) or KERNEL
    rootfs = _file("ROOTFS", options.rootfs)
    _check_kernel(kernel)
    testsuite = _testsuite(options.pillow_perf) if options.pillow_perf else None
    if testsuite:
        _need("PILLOW_PERF", "pillow", experiments)

    kernels = {"kernel": kernel} | ({"debian": DEBIAN_KERNEL} if "boot" in experiments else {})
    images = {"image": rootfs or BASE_IMAGE} if experiments != ["pillow"] else {}
    images |= {"python": rootfs or PILLOW_IMAGE} if "pillow" in experiments else {}
    inputs = folder / "inputs"
    inputs.mkdir(parents=True, exist_ok=True)
    for name in "plan.json", "lkvm":
        (inputs / name).unlink(missing_ok=True)
    memory = {}
    for name, image in images.items():
        files = [("probe", PROBE.read_bytes()), *(python_files(testsuite) if name == "python" else ())]
        memory[name] = initramfs.combine(image, files, inputs / name)
    shutil.copy(LKVM, inputs)
    for name, path in kernels.items():
        shutil.copyfile(path, inputs / name)

    if "start" in experiments:
        sizes = [size for size in profile.start_sizes if size >= memory["image"]]
        if sizes != profile.start_sizes:
            sizes = sizes or [memory["image"]]
            print(f"The image needs {memory['image']} MiB, so start takes only the sizes {sizes}.")
            profile = dataclasses.replace(profile, start_sizes=sizes)
    origins = {name: _shown(path) for name, path in (kernels | images).items()}
    origins |= {"pillow-perf": str(testsuite)} if testsuite else {}
    Plan(profile_name, profile, experiments, "pillow_perf" if testsuite else "suites", origins, memory).save(
        inputs
    )
