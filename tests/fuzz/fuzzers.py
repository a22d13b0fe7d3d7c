"""Runs the libFuzzer targets one after another, and keeps their inputs. See docs/internals/fuzzing.md."""

import argparse
import hashlib
import io
import os
import re
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import Counter
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build/fuzz"
sys.path.insert(0, str(HERE))

import seeds  # noqa: E402

# To print new functions would start the symbolizer, whose pipes are closed after the next input.
LIMITS = ["-timeout=60", "-rss_limit_mb=2048", "-max_len=32768", "-print_funcs=0"]
# The harness frees what an input leaves behind, and a VM's process never does.
SANITIZERS = {
    "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=1:quarantine_size_mb=32",
    "UBSAN_OPTIONS": "print_stacktrace=1",
}


def archive_of(target):
    return HERE / "corpus" / f"{target}.tar.xz"


def kept_inputs(target):
    yield from seeds.TARGETS[target]()
    yield from (path.read_bytes() for path in (HERE / "found").glob(f"{target}-*"))
    if archive_of(target).exists():
        with tarfile.open(archive_of(target)) as archive:
            yield from (archive.extractfile(member).read() for member in archive)


def write_inputs(folder, inputs):
    folder.mkdir(parents=True, exist_ok=True)
    for data in inputs:
        (folder / hashlib.sha1(data).hexdigest()).write_bytes(data)


def call(target, folder, *arguments, **options):
    """The target can write only `folder` and a temporary one, which a crash would leave behind."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as scratch:
        return subprocess.run(
            [BUILD / target, *LIMITS, f"-artifact_prefix={folder}/", *arguments],
            cwd=folder,
            env={"PATH": os.environ["PATH"], "TMPDIR": scratch, **SANITIZERS},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            check=False,
            **options,
        )


def replay(target, folder):
    """Runs each input in folder/corpus. The result's stderr ends with the functions that they reached."""
    options = {"stderr": subprocess.PIPE, "text": True, "errors": "replace"}
    return call(target, folder, "-runs=0", "-print_coverage=1", "corpus", **options)


def coverage(report):
    """For each source file, the edges that were reached and all its edges."""
    reached, total = Counter(), Counter()
    for hit, edges, path in re.findall(r"COVERED_FUNC: hits: \d+ edges: (\d+)/(\d+) \S+ (\S+?):\d", report):
        name = re.sub(r".*?(kvmtool|guest-tools|virtine)/", "", path)
        reached[name] += int(hit)
        total[name] += int(edges)
    return {name: (reached[name], total[name]) for name in sorted(total)}


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def fuzz(target, folder, seconds):
    words = HERE / f"{target}.dict"
    arguments = [f"-max_total_time={seconds}", "-print_final_stats=1", "corpus"]
    started, cpu = time.monotonic(), cpu_seconds()
    with (folder / "log").open("w") as log:
        status = call(target, folder, *arguments, *[f"-dict={words}"] * words.exists(), stderr=log).returncode
    text = (folder / "log").read_text(errors="replace")
    if status:
        print(*text.splitlines()[-100:], f"{target} failed; its log and the input are in {folder}", sep="\n")
        return False
    runs, edges = re.search(r"#(\d+)\s+DONE +cov: (\d+)", text).groups()
    wall = time.monotonic() - started
    print(
        f"{target}: {wall:.0f} s, {cpu_seconds() - cpu:.0f} s of CPU, {runs} inputs, {edges} edges",
        flush=True,
    )
    return True


def show_coverage(target, folder, _):
    result = replay(target, folder)
    (folder / "coverage").write_text(result.stderr)
    for name, (reached, total) in coverage(result.stderr).items():
        if reached:
            print(f"{target:8} {name:36} {reached:4} of {total:4} edges")
    return result.returncode == 0


def keep(target, folder, _):
    """Packs the smallest inputs that together reach the same edges."""
    with tempfile.TemporaryDirectory(dir=folder) as work:
        fewest = Path(work, "fewest")
        fewest.mkdir()
        merge = ["-merge=1", "-use_counters=0", f"-merge_control_file={work}/control", fewest, "corpus"]
        result = call(target, folder, *merge, stderr=subprocess.PIPE, text=True, errors="replace")
        inputs = sorted(path.read_bytes() for path in fewest.iterdir())
    if result.returncode or not inputs:
        print(result.stderr, f"{target}: the merge failed, so its archive stays as it was", sep="\n")
        return False
    with tarfile.open(archive_of(target), "w:xz", format=tarfile.USTAR_FORMAT, preset=9) as archive:
        for number, data in enumerate(inputs):
            member = tarfile.TarInfo(str(number))
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    print(f"{target}: {len(inputs)} inputs in {archive_of(target).stat().st_size} bytes")
    return True


def main():
    actions = {"fuzz": fuzz, "coverage": show_coverage, "keep": keep}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("targets", nargs="+", choices=seeds.TARGETS)
    parser.add_argument("--seconds", type=int, default=600, help="how long to fuzz each target")
    options = parser.parse_args()
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    good = True
    for target in options.targets:
        folder = BUILD / "runs" / target
        write_inputs(folder / "corpus", kept_inputs(target))
        good &= actions[options.action](target, folder, options.seconds)
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
