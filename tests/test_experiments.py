"""The experiments' options, their guest's files and their workload, all without a VM."""

import gzip
import os
import subprocess
import sys

import pytest
from harness import BASE_IMAGE, BUILD, KERNEL, GuestError
from paper import initramfs
from paper.__main__ import main
from paper.guest.bench import SUITES
from paper.guest.suites import Workload
from paper.pillow import check_images
from paper.plan import PROFILES, Plan
from paper.published import FORK_MS
from paper.samples import Suite
from PIL import ImageChops

# Answers to the same arguments as pillow-perf's program.
RUN_PY = """
import sys
import helper
with open("calls", "a") as calls:
    print(*sys.argv[1:], helper.WORD, file=calls)
print("@error this is not for the host")
"""


def unpack(archive, folder):
    """cpio(1) stops at the end of the first archive, which is ours."""
    folder.mkdir()
    with archive.open("rb") as file:
        subprocess.run(["cpio", "-i", "--quiet"], stdin=file, cwd=folder, check=True)
    return folder / "hyperfork"


def bench(top, workload):
    """Runs the set-up and one pass, and returns the pass's answers."""
    argv = [sys.executable, "-m", "paper.guest.bench", workload, "40", "30", "never", "1"]
    lines = subprocess.check_output(argv, input="\n\n", cwd=top, text=True).splitlines()
    assert [line.split()[0] for line in lines] == ["@interpreter", "@imports", "@setup", "@pass"]
    return [word.split(":") for word in lines[-1].split()[1:]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--profile=huge"], "PROFILE: there is no 'huge'; choose from tiny, default, paper"),
        (["--experiments=cow pilow"], "EXPERIMENTS: there is no 'pilow'"),
        (["--pages=0"], "PAGES must be a whole number"),
        (["--bytes=4097"], "BYTES must be a whole number from 1 to 4096"),
        (["--forks=-1"], "FORKS must be"),
        (["--guests=²"], "GUESTS must be"),
        (["--pages=5", "--experiments=start"], "PAGES is for the experiment cow"),
        (["--kernel=/missing"], "KERNEL: /missing is not a file"),
        ([f"--kernel={BASE_IMAGE}"], "is not a bzImage"),
        (["--rootfs=/"], "ROOTFS: / is not a file"),
        ([f"--rootfs={KERNEL}"], "is not a newc cpio archive"),
        (["--pillow-perf=/missing"], "has no testsuite/run.py"),
    ],
)
def test_bad_options_are_named(tmp_path, capsys, options, message):
    assert main(["prepare", str(tmp_path), *options]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "inputs/plan.json").exists()


def test_a_truncated_image_is_named(tmp_path, capsys):
    image = tmp_path / "cut.gz"
    image.write_bytes(gzip.compress(initramfs.archive({"file": os.urandom(50_000)}))[:30_000])
    assert main(["prepare", str(tmp_path), f"--rootfs={image}"]) == 2
    assert "cut.gz is damaged" in capsys.readouterr().err


def test_options_reach_the_plan(tmp_path):
    kernel = BUILD / "tests/debian-cloud"
    options = ["--profile=paper", "--pages=9", "--bytes=8", "--forks=7", "--experiments=start,cow"]
    assert main(["prepare", str(tmp_path), *options, f"--kernel={kernel}"]) == 0
    plan = Plan.load(tmp_path / "inputs")
    assert (plan.profile.cow_pages, plan.profile.cow_bytes, plan.profile.cow_forks) == (9, 8, 7)
    assert plan.experiments == ["cow", "start"]
    assert plan.profile.start_sizes == list(FORK_MS)
    assert (tmp_path / "inputs/kernel").read_bytes() == kernel.read_bytes()
    assert (tmp_path / "inputs/image").read_bytes().endswith(BASE_IMAGE.read_bytes())


def test_sizes_too_small_for_the_image_are_left_out(tmp_path, capsys):
    image = tmp_path / "large.gz"
    image.write_bytes(gzip.compress(initramfs.archive({"zeros": bytes(40 << 20)}), 1))
    assert main(["prepare", str(tmp_path), f"--rootfs={image}", "--experiments=start"]) == 0
    assert Plan.load(tmp_path / "inputs").profile.start_sizes == PROFILES["default"].start_sizes[1:]
    assert "start takes only the sizes [256," in capsys.readouterr().out


def test_make_passes_values_as_text(tmp_path):
    value = f"{tmp_path}/a 'b\" $(shell touch {tmp_path}/make) `touch {tmp_path}/sh`"
    env = {name: text for name, text in os.environ.items() if not name.startswith("MAKE")}
    made = ["setup-test", "build/lkvm", "build/guest/bzImage", "setup-build"]
    argv = ["make", *(f"--old-file={name}" for name in made), "experiments", f"ROOTFS={value}"]
    finished = subprocess.run(argv, cwd=BUILD.parent, env=env, capture_output=True, text=True)
    assert f"ROOTFS: {value} is not a file" in finished.stderr
    assert not list(tmp_path.iterdir())


def test_the_workload_has_pillow_perfs_cases():
    workload = Workload((40, 30))
    assert [len(list(getattr(workload, suite)())) for suite in SUITES] == [2, 4, 1, 7, 12, 3, 3, 6, 20, 2, 4]


def test_the_colour_tables_are_identities():
    workload = Workload((40, 30))
    for case in workload.lut():
        bands = case().split()
        for band, original in zip(bands, workload.rgb.split() * 2, strict=False):
            assert ImageChops.difference(band, original).getextrema()[1] <= 1


def test_the_packed_workload_runs_and_its_checksums_follow_the_images(tmp_path):
    assert main(["prepare", str(tmp_path), "--experiments=pillow", f"--rootfs={BASE_IMAGE}"]) == 0
    answers = bench(unpack(tmp_path / "inputs/python", tmp_path / "root"), "suites")
    same, other = Workload((40, 30)), Workload((40, 31))
    for suite, (_, checksum) in zip(SUITES, answers, strict=True):
        assert same.run(suite)[1] == int(checksum, 16) != other.run(suite)[1]


def test_a_clone_with_other_images_fails_the_experiment():
    cold = Suite("huge", "never", 1, 1, 1, "blur", 1.0, "aa")
    with pytest.raises(GuestError, match="blur gave the checksum bb in guest 2"):
        check_images([cold, cold._replace(fork_point="boot", guest=2, checksum="bb")])


def test_a_users_pillow_perf_runs_in_place_of_the_workload(tmp_path):
    testsuite = tmp_path / "my copy/testsuite"
    testsuite.mkdir(parents=True)
    (testsuite / "run.py").write_text(RUN_PY)
    (testsuite / "helper.py").write_text("WORD = 'imported'\n")
    options = ["--experiments=pillow", f"--rootfs={BASE_IMAGE}", f"--pillow-perf={testsuite.parent}"]
    assert main(["prepare", str(tmp_path), *options]) == 0
    top = unpack(tmp_path / "inputs/python", tmp_path / "root")
    answers = bench(top, Plan.load(tmp_path / "inputs").workload)
    assert [checksum for _, checksum in answers] == [""] * len(SUITES)
    calls = (top / "pillow-perf/calls").read_text().splitlines()
    assert calls == [f"{suite} --size 40x30 --runs 1 imported" for suite in SUITES]
