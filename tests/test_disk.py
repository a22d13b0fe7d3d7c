"""Disks, as far as they need no KVM: the store against a model, recovery, and refusals."""

import fcntl
import os
import shlex
import shutil
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
from disk_images import MIB, blank, journal_of, sector
from harness import BUILD, PATIENCE
from puppet_guest import FATAL, USAGE

NO_KVM = "no-kvm-here"


def model(scenario, folder, seed=1):
    argv = [BUILD / "tests/disk/model", scenario, folder / "image", str(seed)]
    env = {**os.environ, "TMPDIR": str(folder)}
    result = subprocess.run(argv, capture_output=True, text=True, env=env, timeout=PATIENCE, umask=0)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize(
    ("scenario", "seed"),
    [("write", 1), ("write-full", 2), ("write-plain", 3), ("cow", 4), ("cow-full", 5), ("deep", 6)],
)
def test_a_family_matches_the_model_and_leaves_only_the_image(tmp_path, scenario, seed):
    """With `full`, writes fail now and then. With `plain`, the file system cannot punch holes."""
    model(scenario, tmp_path, seed)
    assert os.listdir(tmp_path) == ["image"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("scenario", ["crash", "crash-full"])
def test_flushed_writes_survive_crashes_of_the_writer_and_of_the_merge(tmp_path, scenario, seed):
    model(scenario, tmp_path, seed)
    assert os.listdir(tmp_path) == ["image"]


@pytest.mark.parametrize("scenario", ["often", "often-cow"])
def test_ten_thousand_forks_take_little_space_and_copying(tmp_path, scenario):
    """The guest keeps rewriting the same 4.4 MiB."""
    amplification, space = map(int, model(scenario, tmp_path).split())
    assert amplification <= 12 and space <= 20 * MIB


@pytest.mark.parametrize(
    ("scenario", "seed"),
    [("rewind", 1), ("rewind-full", 2), ("rewind-plain", 3), ("rewind-part", 4), ("crowded", 5)],
)
def test_rewinds_match_the_model_and_so_do_exports_and_copies_of_changes(tmp_path, scenario, seed):
    """With `part`, the disk lies in a larger file, as after a restore."""
    model(scenario, tmp_path, seed)
    assert os.listdir(tmp_path) == ["image"]


def test_ten_thousand_rewinds_take_few_calls_and_little_space(tmp_path):
    """One write and its rewind need three: for the data, to mark it, and to clear the mark."""
    calls, space = map(int, model("loop", tmp_path).split())
    assert calls <= 31_000 and space <= 9 * MIB


def test_layers_and_journals_are_private_whatever_the_umask(tmp_path):
    """The model checks each layer, named or not."""
    model("abandon", tmp_path)
    journal = journal_of(tmp_path / "image")
    modes = {path.name: path.stat().st_mode & 0o777 for path in (journal, *journal.iterdir())}
    assert modes == {journal.name: 0o700, "base": 0o600, "1.layer": 0o600}


READ, WRITE, DISCARD, WRITE_ZEROES = 0, 1, 11, 13
OK, IO_ERROR, UNSUPPORTED = 0, 1, 2


@pytest.mark.parametrize(
    ("option", "words", "status", "sectors"),
    [
        ("", (WRITE, 3, 512), OK, b"...w"),
        ("", (WRITE, 3, 1024), IO_ERROR, b"...."),
        ("", (WRITE, 0, 511), IO_ERROR, b"...."),
        ("", (WRITE, 1 << 55, 512), IO_ERROR, b"...."),
        ("", (READ, 3, 512), OK, b"...."),
        ("", (READ, 4, 512), IO_ERROR, b"...."),
        ("", (READ, (1 << 64) - 1, 1024), IO_ERROR, b"...."),
        ("", (WRITE_ZEROES, 1, 1024, 0), OK, b".\0\0."),
        ("", (WRITE_ZEROES, 1, 512, 1), OK, b".\0.."),
        ("", (WRITE_ZEROES, 1, 512, 2), UNSUPPORTED, b"...."),
        ("", (WRITE_ZEROES, 1, 2048, 0), IO_ERROR, b"...."),
        ("", (DISCARD, 0, 512, 1), UNSUPPORTED, b"...."),
        ("", (DISCARD, 0, 15), IO_ERROR, b"...."),
        ("", (99, 0, 0), UNSUPPORTED, b"...."),
        (",direct", (WRITE, 1, 512), OK, b".w.."),
        (",ro", (WRITE, 0, 512), IO_ERROR, b"...."),
        (",ro", (DISCARD, 0, 512, 0), IO_ERROR, b"...."),
    ],
)
def test_odd_requests(tmp_path, option, words, status, sectors):
    image = tmp_path / "image"
    image.write_bytes(b"." * 2048)
    said = subprocess.check_output([BUILD / "tests/disk/requests", f"{image}{option}", *map(str, words)])
    assert int(said) == status
    assert image.read_bytes() == b"".join(bytes([byte]) * 512 for byte in sectors)


@pytest.fixture
def use(home):
    """Opens disks, and returns the complaint; or nothing, if `run` got as far as KVM."""
    (home.path / "kernel").write_bytes(b"\xf4")

    def use(*specs, **options):
        disks = [word for spec in specs for word in ("-d", spec)]
        flags = ("--dev", home.path / NO_KVM, "-k", home.path / "kernel", "--network", "mode=none")
        result = home.lkvm("run", *flags, *disks, check=False, **options)
        assert result.returncode == FATAL
        return "" if NO_KVM in result.stderr else result.stderr

    return use


@pytest.fixture
def image(tmp_path):
    return blank(tmp_path / "image")


@pytest.fixture
def crashed(tmp_path):
    model("abandon", tmp_path)
    assert not is_merged(tmp_path / "image")
    return tmp_path / "image"


def is_merged(image):
    return sector(image, 0).startswith(struct.pack("<I", 7))


@pytest.mark.parametrize("option", ["", ",cow", ",ro"])
def test_any_next_use_finishes_the_merge(use, crashed, option):
    assert use(f"{crashed}{option}") == ""
    assert is_merged(crashed) and os.listdir(crashed.parent) == ["image"] and not os.listxattr(crashed)


@pytest.mark.parametrize("alias", [os.symlink, os.link, os.rename])
def test_the_journal_is_found_by_another_path(use, crashed, home, alias):
    alias(crashed, home.path / "alias")
    assert use(home.path / "alias") == ""
    assert is_merged(home.path / "alias") and not journal_of(crashed).exists()


def test_a_copy_does_not_take_the_journal_of_its_original(use, crashed):
    copy = shutil.copy2(crashed, crashed.with_name("copy"))
    assert use(copy) == use(crashed) == ""
    assert is_merged(crashed) and not is_merged(copy)


def test_a_journal_is_merged_into_a_changed_image_only_on_request(use, crashed):
    os.utime(crashed, (1, 1))
    assert "rename base to force" in use(crashed)
    assert not is_merged(crashed)
    (journal_of(crashed) / "base").rename(journal_of(crashed) / "force")
    assert use(crashed) == "" and is_merged(crashed)


def test_a_half_done_merge_is_not_finished_into_a_new_image(use, crashed):
    (journal_of(crashed) / "base").rename(journal_of(crashed) / "merging")
    os.rename(shutil.copy(crashed, crashed.with_name("new")), crashed)
    assert "rename merging to force" in use(f"{crashed},cow")
    assert not is_merged(crashed)
    (journal_of(crashed) / "merging").rename(journal_of(crashed) / "force")
    assert use(f"{crashed},cow") == "" and is_merged(crashed)


def test_the_remedy_that_keeps_the_writes_fits_in_a_reason(use, tmp_path):
    folder = tmp_path / ("long" * 30)
    folder.mkdir()
    model("abandon", folder)
    os.utime(folder / "image", (1, 1))
    assert "rename base to force" in f"not merged: {use(folder / 'image')}"[:199]


def end_unflushed(image, limit):
    return subprocess.check_output([BUILD / "tests/disk/ending", image, str(limit)], text=True)


def test_last_writes_are_kept_without_a_flush(use, image):
    assert end_unflushed(image, 64 * MIB) == "0 \n"
    assert use(image) == "" and sector(image, 0) == b"last"


def test_last_writes_that_do_not_fit_fail_the_vm(use, image):
    assert end_unflushed(image, 0).startswith(f"{FATAL} not merged: disk 0 lost")
    assert (journal_of(image) / "base.new").stat().st_size == 40, "the stamp's room was set aside"
    assert use(image) == "" and os.listdir(image.parent) == ["image"]


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ({"dm/uuid": "a"}, {"dm/uuid": "a"}, True),
        ({"dm/uuid": "a"}, {"dm/uuid": "b"}, False),
        ({"dm/uuid": ""}, {"dm/uuid": ""}, False),
        ({"loop/backing_file": "/a"}, {"loop/backing_file": "/a"}, True),
        ({"../wwid": "a", "partition": "1"}, {"../wwid": "a", "partition": "1"}, True),
        ({"../wwid": "a", "partition": "1"}, {"../wwid": "a", "partition": "2"}, False),
        ({"../wwid": "a", "partition": "1"}, {"../wwid": "b", "partition": "1"}, False),
        ({}, {}, False),
    ],
)
def test_a_block_device_is_known_by_its_number_only_if_it_has_no_name(tmp_path, one, other, same):
    def identify(minor, attributes):
        sysfs = tmp_path / str(minor)
        for name, value in {"dev": f"8:{minor}", **attributes}.items():
            path = sysfs / f"8:{minor}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(value + "\n")
        return subprocess.check_output([BUILD / "tests/disk/identity", str(minor)], cwd=sysfs)

    assert (identify(1, one) == identify(17, other)) == same


@pytest.mark.parametrize(("size", "status"), [(32 * MIB, OK), (32 * MIB + 512, IO_ERROR)])
def test_the_limit_on_zeroing(tmp_path, size, status):
    words = (blank(tmp_path / "image", 64 * MIB), WRITE_ZEROES, 0, size, 1)
    assert int(subprocess.check_output([BUILD / "tests/disk/requests", *map(str, words)])) == status


def test_a_journal_of_version_1_still_merges(use, tmp_path):
    """The archive is never made again: it stands for what users have stored.

    Two layers overlap, the second zeroes a sector, and the last two sectors had writes that were not flushed.
    """
    subprocess.run(
        ["tar", "-C", tmp_path, "-xf", Path(__file__).parent / "disk/journal-1.tar.xz"], check=True
    )
    assert use(tmp_path / "image") == ""
    assert (tmp_path / "image").read_bytes() == b"".join(bytes([byte]) * 512 for byte in b".ab\0b...")
    assert os.listdir(tmp_path) == ["image"]


@pytest.mark.parametrize(("at", "byte"), [(15, 0x70), (79, 4)], ids=["backing file", "data file"])
def test_qcow2_that_names_another_file_gets_a_warning(use, image, at, byte):
    image.write_bytes(b"QFI\xfb".ljust(at, b"\0") + bytes([byte]) + bytes(1024))
    assert "names another file" in use(image)


@pytest.mark.parametrize("name", ["base", "1.layer"])
@pytest.mark.parametrize("damage", [lambda file: file.truncate(9), lambda file: file.write(b"\x02")])
def test_a_cut_journal_or_another_version_is_refused_and_kept(use, crashed, name, damage):
    with open(journal_of(crashed) / name, "r+b") as file:
        file.seek(8)
        damage(file)
    assert "damaged" in use(crashed)
    assert not is_merged(crashed) and sorted(os.listdir(journal_of(crashed))) == ["1.layer", "base"]


def test_qcow2_is_refused_with_the_command_that_converts_it(use, tmp_path):
    path = tmp_path / "it's $(a) disk"
    path.write_bytes(b"QFI\xfb\0\0\0\3".ljust(1024, b"\0"))
    command = use(f"{path},ro").partition("convert it with: ")[2]
    assert shlex.split(command) == ["qemu-img", "convert", "-O", "raw", str(path), "raw.img"]


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("{image},fast", "no option 'fast'"),
        ("{image},", "no option ''"),
        ("{image},ro,cow", "either ro or cow"),
        ("{image}.missing", "No such file"),
        ("{image}.empty", "has 0 bytes"),
        ("{image}.fifo", "not a file or a block device"),
        ("scsi:naa.1", "vhost-scsi"),
    ],
)
def test_bad_disks_are_refused(use, image, spec, complaint):
    image.with_suffix(".empty").touch()
    os.mkfifo(image.with_suffix(".fifo"))
    assert complaint in use(spec.format(image=image))


def test_the_limit_on_disks(use, image):
    assert use(*[f"{image},cow"] * 8) == ""
    assert "8 disks" in use(*[f"{image},cow"] * 9)


@pytest.mark.parametrize("options", [("", ""), ("", ",ro"), (",cow", "")])
def test_a_writer_shares_its_image_with_nobody(use, image, options):
    assert "in use" in use(*(f"{image}{option}" for option in options))
    assert os.listdir(image.parent) == ["image"]


def test_another_programs_lock_is_respected(use, image):
    with open(image, "r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert "in use" in use(image)


@pytest.mark.parametrize("option", ["", ",cow"])
def test_a_merge_under_way_is_waited_for(use, image, option):
    """The lock is a keeper's, and is held for longer than any other would be put up with."""
    with ThreadPoolExecutor() as pool, open(image, "r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX, 256)
        outcome = pool.submit(use, f"{image}{option}")
        assert not wait([outcome], timeout=1.5).done
    assert outcome.result() == ""


def test_a_missing_folder_for_layers_is_named(use, image, home):
    assert "set TMPDIR" in use(f"{image},cow", env={**home.env, "TMPDIR": str(home.path / "missing")})


@pytest.mark.parametrize(
    "words",
    [
        ("export-disk", "out"),
        ("export-disk", "-n", "vm"),
        ("export-disk", "-n", "vm", "--index", "8", "out"),
        ("stop", "--all", "--keep-disk", "out"),
        ("stop", "-n", "vm", "--tree", "--keep-disk", "out"),
    ],
)
def test_bad_usage(home, words):
    assert home.lkvm(*words, check=False).returncode == USAGE


def test_export_names_a_missing_vm_and_spares_an_existing_file(home, image):
    assert "no live VM" in home.lkvm("export-disk", "-n", "vm", home.path / "out", check=False).stderr
    assert "exists" in home.lkvm("export-disk", "-n", "vm", image, check=False).stderr
    assert not (home.path / "out").exists() and image.stat().st_size == 8 * MIB
