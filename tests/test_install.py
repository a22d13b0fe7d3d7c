"""`make install`, the package, the manual page and completion, as far as they need no KVM."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, LKVM, Home
from installed import AS_USER
from mock_agent import MockVm
from puppet_guest import refused

ROOT = BUILD.parent
PREFIX = "/opt/it's `odd`"


def make(target, destination, prefix=PREFIX):
    """With -o it builds nothing, since other tests are using what is there."""
    argv = ["make", "-C", ROOT, "-o", "install-inputs", target, f"DESTDIR={destination}", f"PREFIX={prefix}"]
    return subprocess.run(argv, capture_output=True, text=True, umask=0o077, env={"PATH": os.environ["PATH"]})


def output(*argv, **options):
    return subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def files(top):
    return {str(path.relative_to(top)) for path in top.rglob("*") if path.is_symlink() or path.is_file()}


def commands():
    return re.findall(r"^  ([\w-]+) ", output(LKVM, "help"), re.M)


@pytest.fixture(scope="module")
def prefix():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        result = make("install", folder)
        assert result.returncode == 0, result.stderr
        yield Path(folder + PREFIX)


def test_everyone_can_read_it_and_only_its_owner_write(prefix):
    modes = {path.lstat().st_mode & 0o7777 for path in prefix.rglob("*") if not path.is_symlink()}
    assert modes == {0o644, 0o755}


def test_doctor_finds_the_files_and_explains_a_closed_device(prefix, home):
    (home.path / "kvm").touch(0)
    home.path.chmod(0o777)
    argv = [*AS_USER, prefix / "bin/lkvm", "doctor", "--dev", home.path / "kvm"]
    text = subprocess.run(argv, capture_output=True, text=True, env=home.env).stdout
    assert re.search(rf"^ok +files +{re.escape(str(prefix))}/lib/hyperfork$", text, re.M)
    assert re.search(r"^failed +KVM .*Permission denied\n +remedy: sudo ", text, re.M)


def test_kernel_and_images_are_found(prefix):
    with Home(prefix / "bin/lkvm") as home:
        run = ("run", "--dev", "no-kvm-here", "-n", "mode=none", "-i")
        (home.path / "python").mkdir()
        for image in ("base", "python"):
            refused(home, *run, image, saying="KVM device no-kvm-here", cwd=home.path)
        (home.path / "base").touch()
        refused(home, *run, "base", saying="initrd base is empty", cwd=home.path)
        refused(home, *run, "perl", saying="initrd perl: No such file", cwd=home.path)


@pytest.mark.parametrize("source", ["installed", "package"])
def test_user_builds_an_image(prefix, home, source):
    if source == "package":
        prefix = home.path / "usr"
        shutil.copytree(BUILD / "tests/install/unpacked/usr", prefix, symlinks=True)
    home.path.chmod(0o777)
    (home.path / "note").write_text("a note for the guest")
    (home.path / "mine.toml").write_text('command = ["/bin/done"]\n[files]\n"/note" = "note"\n')
    env = {"HOME": str(home.path), "PATH": os.environ["PATH"]}
    output(*AS_USER, prefix / "bin/lkvm", "image", "build", "mine.toml", cwd=home.path, env=env)
    image = (home.path / "mine.cpio").read_bytes()
    assert b"a note for the guest" in image
    assert (BUILD / "guest/init").read_bytes() in image


@pytest.mark.parametrize("linking", ["shared", "static"])
def test_libvirtine_is_found_with_pkg_config(prefix, tmp_path, linking):
    (tmp_path / "prefix").symlink_to(prefix)
    env = {"PATH": os.environ["PATH"], "PKG_CONFIG_PATH": f"{tmp_path}/prefix/lib/pkgconfig"}
    flags = output("pkg-config", f"--{linking}", "--cflags", "--libs", "virtine", env=env).split()
    flags += ["-static"] * (linking == "static")
    output("cc", ROOT / "examples/virtines/http_server.c", *flags, "-o", tmp_path / "server")
    env = {"LD_LIBRARY_PATH": str(prefix / "lib")} if linking == "shared" else {}
    result = subprocess.run([tmp_path / "server", "/bin/true", "."], capture_output=True, text=True, env=env)
    assert "dynamic executable" in result.stderr


def test_installed_virtine_cc_finds_its_files(prefix, tmp_path):
    output(
        prefix / "bin/virtine-cc",
        "-shared",
        "-fPIC",
        ROOT / "examples/virtines/sqlite_function.c",
        cwd=tmp_path,
    )
    assert "virtine_" not in output("nm", "--dynamic", tmp_path / "a.out")


def test_package_holds_what_install_does(prefix):
    expected = {re.sub(r"(/man\d/.*)", r"\1.gz", name) for name in files(prefix)}
    assert files(BUILD / "tests/install/unpacked/usr") == expected
    listing = output("dpkg-deb", "--contents", BUILD / "hyperfork.deb")
    assert {line.split()[1] for line in listing.splitlines()} == {"root/root"}
    assert output("dpkg-deb", "--field", BUILD / "hyperfork.deb", "Version").strip() in output(
        LKVM, "version"
    )


def test_install_replaces_and_uninstall_removes_only_its_own(tmp_path):
    (tmp_path / "usr/lib/hyperfork").mkdir(parents=True)
    (tmp_path / "usr/lib/hyperfork/stale").touch()
    (tmp_path / "usr/lib/other").touch()
    assert make("install", tmp_path, "/usr").returncode == 0
    assert not (tmp_path / "usr/lib/hyperfork/stale").exists()
    assert make("uninstall", tmp_path, "/usr").returncode == 0
    assert files(tmp_path) == {"usr/lib/other"}


def test_kvmtools_lkvm_is_left_alone(tmp_path):
    (tmp_path / "usr/bin").mkdir(parents=True)
    (tmp_path / "usr/bin/lkvm").touch()
    assert "is another program" in make("install", tmp_path, "/usr").stderr
    assert make("uninstall", tmp_path, "/usr").returncode == 0
    assert files(tmp_path) == {"usr/bin/lkvm"}
    assert "absolute path" in make("install", tmp_path, "usr").stderr


def test_manual_has_every_command_and_only_real_flags(prefix, home):
    text = (prefix / "share/man/man1/lkvm.1").read_text().replace("\\-", "-")
    synopses = dict(re.findall(r"^\.TP\n\\fB([\w-]+)\\fR(.*)", text, re.M))
    assert list(synopses) == commands()
    for command, synopsis in synopses.items():
        words = [command, "build"] if command == "image" else [command]
        usage = home.lkvm(*words, "--help", check=False).stdout
        for flag in re.findall(r"\\fB(--[\w-]+|-\w)", synopsis):
            assert re.search(rf" {flag}\b", usage), (command, flag)


def complete(prefix, home, *words):
    script = (
        'source "$1"; shift; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _lkvm "$1" "${@: -1}" "${@: -2:1}"'
    )
    script += '; for word in "${COMPREPLY[@]}"; do eval "echo $word"; done'
    argv = [prefix / "share/bash-completion/completions/lkvm", prefix / "bin/lkvm", *words]
    return output("bash", "-c", script, "bash", *argv, env=home.env, cwd=home.path).splitlines()


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("ex", ["exec", "export-disk"]),
        ("help doc", ["doctor"]),
        ("exec --t", ["--tty", "--timeout"]),
        ("exec -n a -- --t", []),
        ("run --da", ["--daemon"]),
        ("run --no-c", ["--no-confine"]),
        ("template --no", ["--no-working-set"]),
        ("run -i py", ["python"]),
        ("image b", ["build"]),
        ("image pull --e", ["--engine"]),
        ("image build --o", ["--output"]),
    ],
)
def test_completion(prefix, home, words, offered):
    assert complete(prefix, home, *words.split()) == offered


def test_completed_names_stay_text(prefix, home):
    odd = "a running $(touch ran) *"
    with MockVm(home, odd), MockVm(home, "warm"):
        assert complete(prefix, home, "exec", "-n", "") == [odd, "warm"]
        assert complete(prefix, home, "stop", "--name", "=", "w") == ["warm"]
        assert complete(prefix, home, "cp", "w") == ["warm:"]
        assert complete(prefix, home, "restore", "--name", "w") == []
    assert not (home.path / "ran").exists()
