"""Recipes, local files, the command line and the two output formats."""

import os
import stat
import subprocess
import time

import pytest
from image_inputs import capable, entry, folder, hard_link, oci_layout, program, symlink, tar
from image_workshop import command_of, e2fsprogs, workshop

APP = 'command = ["/app"]\n[files]\n"/app" = "app"\n'


@pytest.fixture
def shop():
    with workshop() as opened:
        opened.write("app", "program", 0o700)
        yield opened


def test_image_holds_files_tools_and_command(shop):
    shop.write("site/deep/page", "text", 0o600)
    (shop.path / "site/outside").symlink_to("/etc/passwd")
    image = shop.build(
        'command = ["/app", "two words", "$(x)", ""]\nworkdir = "/work"\nenv = { A = "b=c\\nd" }\n'
        'files = { "/app" = "app", "/srv" = "site", "/opt/" = "app" }'
    )
    assert (image["/app"].mode, image["/app"].uid) == (stat.S_IFREG | 0o755, 0)
    assert (image["/srv/deep/page"].mode, image["/srv/deep/page"].data) == (stat.S_IFREG | 0o644, b"text")
    assert stat.S_ISLNK(image["/srv/outside"].mode) and image["/srv/outside"].data == b"/etc/passwd"
    assert image["/opt/app"].data == b"program"
    assert image["/init"].data == b"# our init\n" and image["/fork"].data == b"bin/fork"
    assert image["/tmp"].mode == stat.S_IFDIR | 0o1777 and stat.S_ISDIR(image["/work"].mode)
    records = command_of(image)
    assert records[:5] == ["arg=/app", "arg=two words", "arg=$(x)", "arg=", "env=A=b=c\nd"]
    assert records[-1] == "cwd=/work"
    assert "wrote out.cpio: 0.0 MiB" in shop.log


def test_gnu_cpio_reads_the_archive(shop):
    argv = ["cpio", "-i", "--quiet", "--to-stdout", "app"]
    assert subprocess.check_output(argv, input=shop.make(APP).read_bytes()) == b"program"


@pytest.mark.parametrize("kind", ["cpio", "ext4"])
def test_same_bytes_whatever_the_time_umask_and_zone(shop, kind):
    first = shop.make(APP, "--format", kind, output="first").read_bytes()
    time.sleep(1.1)
    shop.write("app", "program", 0o755)
    shop.env["TZ"] = "XXX-9"
    assert shop.make(APP, "--format", kind, output="second", umask=0o077).read_bytes() == first


def test_ext4_is_sound_and_keeps_owners_modes_and_odd_names(shop):
    layer = tar(
        program("bin/sh"),
        folder("closed", mode=0, uid=7),
        entry('closed/a "b" <2> é', b"secret", mode=0o4711, uid=100000, gid=42),
        hard_link("again", 'closed/a "b" <2> é'),
        symlink("far", "/x" * 100),
        *(entry(f"many/{number}", b"x") for number in range(2000)),
    )
    oci_layout(shop.path / "oci", [layer])
    image = shop.make('from = "oci"', "--free", "0", output="odd?name.ext4")
    e2fsprogs("e2fsck", "-fn", image.rename(shop.path / "disk"))
    image = shop.path / "disk"
    details = " ".join(e2fsprogs("debugfs", "-R", "stat /again", image).split())
    assert "Mode: 04711" in details and "User: 100000 Group: 42" in details and "Links: 2" in details
    assert e2fsprogs("debugfs", "-R", "cat /again", image) == "secret"
    assert e2fsprogs("debugfs", "-R", "cat /sbin/init", image) == "# our init\n"


def test_file_capability_is_kept_in_ext4_and_missed_in_cpio(shop):
    oci_layout(shop.path / "oci", [tar(program("bin/sh"), capable('bin/pi"ng'))])
    image = shop.make('from = "oci"', output="out.ext4")
    e2fsprogs("e2fsck", "-fn", image)
    listing = e2fsprogs("debugfs", "-R", 'ea_list "/bin/pi""ng"', image)
    assert "security.capability (20) = 01 00 00 02 00 20 00 00" in listing and "Warning" not in shop.log
    shop.make('from = "oci"')
    assert 'Warning: cpio cannot hold the file capabilities of /bin/pi"ng' in shop.log


def test_ext4_has_the_free_space_asked_for(shop):
    header = e2fsprogs("dumpe2fs", "-h", shop.make(APP, "--free", "300", output="out.ext4"))
    free = next(int(line.split()[-1]) for line in header.splitlines() if line.startswith("Free blocks"))
    assert 300 <= free * 4096 / 2**20 < 320


def test_ext4_refuses_a_name_that_would_be_a_debugfs_command(shop):
    assert "line break in /a\\nrm x" in shop.refusal(APP + '"/a\\nrm x" = "app"', "--format", "ext4")


def test_drop_and_keep(shop):
    for name in ("a.log", "sub/b.log", "sub/c.log", "sub/d.txt", ".git/HEAD"):
        shop.write(f"site/{name}", "")
    image = shop.build(
        'drop = ["/srv/**/*.log", "/srv/.git", "/nothing"]\nkeep = ["/srv/sub/c.???"]\n'
        f'{APP}"/srv" = "site"\n"/usr/share/doc/mine" = "app"'
    )
    assert [name for name in image if name.startswith("/srv/")] == [
        "/srv/sub",
        "/srv/sub/c.log",
        "/srv/sub/d.txt",
    ]
    assert "/usr/share/doc/mine" in image
    assert "  Warning: recipe.toml:1: '/nothing' matches nothing" in shop.log


def test_recipe_saved_on_windows(shop):
    assert shop.build("\ufeff" + APP.replace("\n", "\r\n")) == shop.build(APP)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ('# note\npakages = ["x"]', "recipe.toml:2: unknown key 'pakages'; did you mean 'packages'?"),
        ('\n\n[file]\n"/a" = "app"', "recipe.toml:3: unknown key 'file'"),
        ('\n[files]\n"/a" = "app"\n"/b" = "gone"', "recipe.toml:4: 'gone' does not exist"),
        ('[files]\n"/a" = "app"\nworkdir = "/"', "recipe.toml:3: 'workdir' is inside [files]"),
        ('[files]\n"a" = "app"', "recipe.toml:2: 'a' is a path in the image"),
        ('from = "gone.tar"', "recipe.toml:1: 'gone.tar' does not exist"),
        ('packages = "busybox"', "recipe.toml:1: 'packages' must be a list"),
        ('packages = [\n"ok", # "-oDir=/"\n"-oDir=/"]', "recipe.toml:3: '-oDir=/' is not a Debian package"),
        ('requirements = ["x @ file:///x"]', "is not a PyPI requirement"),
        ('requirements = ["x.tar.gz"]', "is not a PyPI requirement"),
        ('requirements = ["x\\n--pre"]', "'x\\n--pre' is not a PyPI requirement"),
        ("env = { PORT = 80 }", "recipe.toml:1: 'PORT' must be a string"),
        ('command = ["a\\u0000"]', "cannot hold a NUL"),
        ('tag = "x"', "add 'from'"),
        ('from = "app"\npackages = ["xx"]', "recipe.toml:2: the host's Debian packages may not match"),
        ('from = "debian:13"', "for a registry's image, start with docker://"),
        ('from = "docker://--all"', "'--all' is not an image's name"),
        ('from = "docker://x"\ntag = "1"', "put it after the name there"),
        ('from = "app"\nsuite = "sid"', "recipe.toml:2: 'suite' is of no use"),
        ('suite = "sid main"\npackages = ["xx"]', "recipe.toml:1: 'sid main' is not a suite"),
        ('mirror = "[trusted=yes] http://x"\npackages = ["xx"]', "'mirror' must be one http"),
        ('scripts = "yes"', "recipe.toml:1: 'scripts' must be true or false"),
        ('run = "make"', "recipe.toml:1: 'run' must be a list"),
        ('run = ["make"]\n' + APP, "recipe.toml:1: 'run' needs /bin/sh"),
        ('requirements = ["gone-1-py3-none-any.whl"]', "does not exist"),
        ("requirements = [\"x ; a == '\\n--pre'\"]", "is not a PyPI requirement"),
        ('\npackages = ["a" "b"]', "line 2"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("packages =\N{NO-BREAK SPACE}[]", "replace its no-break spaces"),
        ("", "the image would be empty"),
        (APP.encode("utf-16"), "save it as UTF-8"),
        (APP.replace('["/app"]', '["/app --flag"]'), "recipe.toml:1: the image has no program '/app --flag'"),
        (APP + '"/app/below" = "app"', "recipe.toml:4: cannot create /app/below"),
        ('workdir = "/app"\n' + APP, "the working directory /app is a file"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_bad_recipe(shop, recipe, message):
    assert message in shop.refusal(recipe)


@pytest.mark.parametrize(
    ("script", "mode", "message"),
    [
        ("#!/bin/sh\n", 0o644, "not executable"),
        ("#!/bin/sh\r\n", 0o755, "Windows line ends"),
        ("#!/bin/bash\n", 0o755, "runs under /bin/bash, which the image lacks"),
    ],
)
def test_command_that_could_not_start(shop, script, mode, message):
    shop.write("app", script, mode)
    assert message in shop.refusal(APP)


def test_pipe_among_local_files_is_refused_not_read(shop):
    os.mkfifo(shop.path / "pipe")
    assert "pipe is not a file, folder or link" in shop.refusal(APP + '"/pipe" = "pipe"')


def test_output_never_replaces_or_joins_an_input(shop):
    assert "part of the input recipe.toml" in shop.refusal(APP, "-o", "recipe.toml")
    assert "part of the input ." in shop.refusal(APP + '"/srv" = "."')
    assert "not a regular file" in shop.refusal(APP, "-o", "wheels")


def test_default_output_is_named_after_the_recipe(shop):
    shop.write("mine.toml", APP)
    assert shop.run("build", "mine.toml").returncode == 0
    assert (shop.path / "mine.cpio").read_bytes() == shop.make(APP).read_bytes()


@pytest.mark.parametrize(
    "arguments",
    [
        *(
            "",
            "build",
            "build r --format zip",
            "build r --free 1",
            "bake r",
            "pull",
            "rm",
            "build docker://x",
        ),
        *(f"build r {flag}" for flag in ("--target a", "--mem 512", "--engine docker", "--name a -o b")),
    ],
)
def test_usage_error(shop, arguments):
    shop.write("r", APP)
    result = shop.run(*arguments.split())
    assert result.returncode == 129 and result.stderr.startswith("  Fatal: ")
