"""Debian packages, from a mirror that the tests make."""

import os
import subprocess

import pytest
from image_inputs import add_deb, entry, folder, program, sha256, symlink
from image_workshop import workshop

LIB = "usr/lib/x86_64-linux-gnu"
APP = 'packages = ["app"]\ncommand = ["app"]\n'
POSTINST = f"""update-alternatives --quiet --install /{LIB}/libmath.so.1 math \\
    /{LIB}/fast/libmath.so.1 10 --slave /usr/bin/calc calc /usr/bin/fast-calc
"""


@pytest.fixture(scope="module")
def elf(tmp_path_factory):
    """Small shared objects by name: app needs libused and libmath, and libused needs libdeep."""
    path = tmp_path_factory.mktemp("elf")
    needs = {"libdeep.so.1": [], "libspare.so.1": [], "libmath.so.1": [], "libused.so.1": ["libdeep.so.1"]}
    needs["app"] = ["libused.so.1", "libmath.so.1"]
    for name, libraries in needs.items():
        argv = ["cc", "-shared", "-nostdlib", f"-Wl,--no-as-needed,-soname,{name}", "-o", name, *libraries]
        subprocess.run([*argv, "-xc", "/dev/null"], cwd=path, check=True)
    return {name: (path / name).read_bytes() for name in needs}


@pytest.fixture
def shop(elf):
    def library(name):
        return [entry(f"{LIB}/{name}.0", elf[name]), symlink(f"{LIB}/{name}", f"{name}.0")]

    with workshop() as opened:
        mirror = opened.mirror
        extras = [entry("usr/share/doc/app/README"), entry("usr/share/locale/de/app.mo")]
        app = [folder("bin"), program("bin/app", elf["app"]), *extras]
        add_deb(mirror, "app", app, depends="libs (>= 1), absent | math, dpkg")
        add_deb(
            mirror, "libs", [*library("libused.so.1"), *library("libdeep.so.1"), *library("libspare.so.1")]
        )
        math = [entry(f"{LIB}/fast/libmath.so.1", elf["libmath.so.1"]), program("usr/bin/fast-calc")]
        add_deb(mirror, "fast-math", math, provides="math", postinst=POSTINST)
        add_deb(mirror, "dpkg", [program("usr/bin/update-alternatives")], depends="tar")
        add_deb(mirror, "tar", [program("usr/bin/tar")])
        yield opened


@pytest.mark.parametrize("scheme", ["copy", "file"])
def test_only_what_the_application_needs_stays(shop, scheme):
    shop.use_mirror(scheme)
    image = shop.build(APP)
    assert {"/usr/bin/app", "/usr/bin/fork", f"/{LIB}/libused.so.1", f"/{LIB}/libdeep.so.1.0"} <= image.keys()
    assert image[f"/{LIB}/libmath.so.1"].data == f"/{LIB}/fast/libmath.so.1".encode()
    assert image["/usr/bin/calc"].data == b"/usr/bin/fast-calc"
    unwanted = ("libspare", "/doc", "/locale", "update-alternatives", "/tar")
    assert [name for name in image if any(part in name for part in unwanted)] == []
    assert "Warning" not in shop.log


def test_keep_or_naming_a_package_saves_a_library(shop):
    image = shop.build(APP + 'keep = ["/lib/*/libspare.so.1", "/usr/share/doc/app"]')
    assert {f"/{LIB}/libspare.so.1.0", "/usr/share/doc/app/README"} <= image.keys()
    assert f"/{LIB}/libspare.so.1.0" in shop.build(APP.replace('"app"', '"app", "libs=1"', 1))


def test_dropping_a_needed_library_warns_and_frees_its_own(shop):
    image = shop.build(APP + 'drop = ["/usr/lib/*/libused*"]')
    assert "Warning: /usr/bin/app needs libused.so.1, which the image lacks" in shop.log
    assert f"/{LIB}/libdeep.so.1.0" not in image


@pytest.mark.parametrize("name", ["no-such", "a.p", "absent", "app=9", "app+"])
def test_unknown_package_is_named_with_its_line(shop, name):
    message = shop.refusal(f'packages = [\n  "libs",\n  "{name}",\n]')
    assert f"recipe.toml:3: the host's apt sources have no package '{name}'" in message


def test_unreachable_mirror(shop):
    shop.mirror.rename(shop.path / "away")
    assert "cannot fetch the package lists" in shop.refusal(APP)


def test_versions_stay_until_refresh(shop):
    first = shop.build(APP)
    add_deb(shop.mirror, "app", [program("usr/bin/app", b"newer")], version="2")
    assert shop.build(APP) == first
    assert shop.build(APP, "--refresh")["/usr/bin/app"].data == b"newer"


def test_lists_are_fetched_again_when_the_mirror_has_moved_on(shop):
    shop.build('packages = ["tar"]\ncommand = ["tar"]')
    (shop.mirror / "app_1.deb").unlink()
    add_deb(shop.mirror, "app", [program("usr/bin/app", b"newer")], version="2")
    assert shop.build(APP)["/usr/bin/app"].data == b"newer"


def test_essential_packages_come_unless_busybox_stands_in(shop):
    add_deb(shop.mirror, "sed", [program("bin/sed")], essential="yes", depends="dpkg")
    add_deb(shop.mirror, "bash", [program("bin/bash")], essential="yes")
    add_deb(shop.mirror, "busybox", [program("bin/busybox", b"\0[\0[[\0ip\0sed\0\0")])
    add_deb(shop.mirror, "wrapper", [program("bin/wrapper", b"#!/usr/bin/env bash\n")])
    image = shop.build(APP)
    assert image["/usr/bin/sed"].data == b"program" and "/usr/bin/tar" not in image
    image = shop.build('packages = ["busybox"]\ncommand = ["sed"]')
    assert image["/usr/bin/sed"].data == image["/usr/sbin/ip"].data == b"/bin/busybox"
    assert "/usr/bin/bash" not in image
    assert "/usr/bin/bash" in shop.build('packages = ["busybox", "wrapper"]\ncommand = ["sed"]')


def test_code_among_the_usual_drops_stays_if_it_was_asked_for(shop):
    completions = ["usr/share/zsh/vendor-completions/_tool", "usr/share/bash-completion/completions/tool"]
    add_deb(shop.mirror, "tool", [program("bin/sh"), *map(entry, completions)])
    add_deb(shop.mirror, "zsh-common", [entry("usr/share/zsh/functions/compinit")])
    add_deb(shop.mirror, "zsh", [program("bin/zsh")], depends="zsh-common")
    add_deb(shop.mirror, "bash-completion", [entry("usr/share/bash-completion/bash_completion")])
    add_deb(shop.mirror, "locales", [entry("usr/share/i18n/SUPPORTED")])
    add_deb(shop.mirror, "dpkg-dev", [program("usr/bin/dpkg-buildflags")])
    assert not [name for name in shop.build('packages = ["tool"]') if "compl" in name]
    image = shop.build('packages = ["tool", "zsh", "bash-completion", "locales", "dpkg-dev"]')
    code = ["usr/share/zsh/functions/compinit", "usr/share/i18n/SUPPORTED", "usr/bin/dpkg-buildflags"]
    assert {f"/{name}" for name in completions + code} <= image.keys()


def test_script_that_was_needed_and_not_run_is_named(shop):
    add_deb(shop.mirror, "common", [], postinst="adduser --system db\n")
    add_deb(shop.mirror, "libquiet", [], postinst="# adduser x\nfc-cache -s\n")
    add_deb(shop.mirror, "db", [program("bin/sh")], depends="common, libquiet", postinst="ucf a /etc/a\n")
    shop.build('packages = ["db"]')
    assert (
        "recipe.toml:1: the installation scripts of common (users), db (generated files) were not run"
        in shop.log
    )
    shop.build('packages = ["db"]\nscripts = false')
    assert "Warning" not in shop.log


@pytest.fixture
def signed_suite(shop):
    """A recipe's lines for the mirror, laid out as a suite, on a host whose apt has no sources."""
    suite, home = shop.mirror / "dists/other", shop.path / "gnupg"
    listing = shop.write(
        suite / "main/binary-amd64/Packages", (shop.mirror / "Packages").read_bytes()
    ).read_bytes()
    fields = "Suite: other\nDate: Sat, 01 Jan 2000 00:00:00 UTC\nComponents: main\nArchitectures: amd64\n"
    shop.write(
        suite / "Release", f"{fields}SHA256:\n {sha256(listing)} {len(listing)} main/binary-amd64/Packages\n"
    )
    home.mkdir(0o700)
    gpg = ["gpg", "--homedir", home, "--batch", "--passphrase", ""]
    try:
        subprocess.run([*gpg, "--quick-generate-key", "mirror", "ed25519"], check=True)
        subprocess.run([*gpg, "--clearsign", "-o", suite / "InRelease", suite / "Release"], check=True)
        subprocess.run([*gpg, "--armor", "-o", shop.path / "keys", "--export"], check=True)
    finally:
        subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], check=True)
    shop.write("apt/sources.list", "")
    return f'suite = "other"\nmirror = "copy:{shop.mirror}"\n'


def test_recipe_names_its_suite_mirror_and_keys(shop, signed_suite):
    assert "name a file with the archive's keys in 'keyring'" in shop.refusal(APP + signed_suite)
    lines = signed_suite + 'keyring = "keys"\n'
    assert "/usr/bin/app" in shop.build(APP + lines)
    assert "the suite other has no package 'nope'" in shop.refusal('packages = ["nope"]\n' + lines)
    assert "cannot fetch the package lists" in shop.refusal(APP + lines.replace("other", "absent"))


def test_two_mirrors_files_of_one_name_size_and_date_are_kept_apart(shop):
    for content in (b"first", b"other"):
        shop.mirror = shop.path / content.decode()
        shop.mirror.mkdir()
        add_deb(shop.mirror, "app", [program("usr/bin/app", content)])
        os.utime(shop.mirror / "app_1.deb", (0, 0))
        shop.use_mirror("file")
        assert shop.build(APP)["/usr/bin/app"].data == content


def test_host_without_apt_is_told_its_choices(shop):
    shop.env["PATH"] = str(shop.path)
    assert "install your distribution's apt package, or use the one in an image" in shop.refusal(APP)
