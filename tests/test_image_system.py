"""Recipes with a user or an init, and the files that every image is given."""

import stat

import pytest
from image_inputs import entry, folder, program, symlink, tar
from image_workshop import command_of, workshop

SHELL = program("bin/sh")
ACCOUNTS = [
    entry("etc/passwd", b"root:x:0:0::/root:\nweb:x:33:44::/srv:\n"),
    entry("etc/group", b"mail:x:8:\n"),
]
SYSTEMD = [program("lib/systemd/systemd"), symlink("sbin/init", "/lib/systemd/systemd")]
UNITS = "/etc/systemd/system"


@pytest.fixture
def shop():
    with workshop() as opened:
        yield opened


def on_root(shop, entries, recipe=""):
    shop.write("root.tar", tar(SHELL, *entries))
    return f'from = "root.tar"\n{recipe}'


@pytest.mark.parametrize("name", ["hosts", "hostname", "resolv.conf", "machine-id"])
@pytest.mark.parametrize("kind", ["dangling", "closed", "folder"])
def test_runtimes_files_are_plain_whatever_the_image_left(shop, name, kind):
    path = f"etc/{name}"
    left = {"dangling": symlink(path, "../run/gone"), "closed": entry(path, mode=0), "folder": folder(path)}
    made = shop.build(on_root(shop, [left[kind]]))[f"/{path}"]
    assert made.mode == stat.S_IFREG | 0o644
    assert made.data.split()[:2] == {"hosts": [b"127.0.0.1", b"localhost"], "hostname": [b"hyperfork"]}.get(
        name, []
    )


def test_only_the_recipes_own_resolver_and_host_name_are_kept(shop):
    stale = [entry("etc/hostname", b"builder\n"), entry("etc/machine-id", b"uninitialized\n")]
    image = shop.build(on_root(shop, stale))
    assert (image["/etc/hostname"].data, image["/etc/machine-id"].data) == (b"hyperfork\n", b"")
    assert not [record for record in command_of(image) if "keep-" in record]
    shop.write("resolver", "\ufeffnameserver 10.0.0.1\r\n")
    image = shop.build(on_root(shop, stale, 'files = { "/etc/resolv.conf" = "resolver" }'))
    assert image["/etc/resolv.conf"].data == b"nameserver 10.0.0.1\n"
    assert "option=keep-resolv.conf" in command_of(image)


@pytest.mark.parametrize(
    ("entries", "user", "owner"),
    [
        ([], "app", (1000, 1000)),
        ([], "app:nogroup", (1000, 65534)),
        (ACCOUNTS, "web", (33, 44)),
        (ACCOUNTS, "web:mail", (33, 8)),
        (ACCOUNTS, "5", (5, 0)),
    ],
)
def test_user_owns_the_working_folder_that_is_made(shop, entries, user, owner):
    image = shop.build(on_root(shop, entries, f'user = "{user}"\nworkdir = "/new"'))
    assert (image["/new"].uid, image["/new"].gid) == owner
    assert f"user={user}" in command_of(image) and "env=HOME=/root" not in command_of(image)


def test_temporary_folders_are_everyones_although_a_file_made_them(shop):
    shop.write("data", "")
    image = shop.build(on_root(shop, [], 'files = { "/tmp/data" = "data", "/var/tmp/" = "data" }'))
    assert image["/tmp"].mode == image["/var/tmp"].mode == stat.S_IFDIR | 0o1777


def test_variables_may_be_called_user_and_init(shop):
    records = command_of(shop.build(on_root(shop, [], '[env]\nuser = "a"\ninit = "b"')))
    assert {"env=user=a", "env=init=b", "env=HOME=/root"} <= set(records)


def test_systemd_gets_a_unit_for_the_agent(shop):
    image = shop.build(on_root(shop, SYSTEMD, "init = true"))
    assert {"arg=/sbin/init", "option=init", "option=init-starts-agent"} <= set(command_of(image))
    assert b"ExecStart=/bin/hyperfork-agent" in image[f"{UNITS}/hyperfork-agent.service"].data
    assert f"{UNITS}/hyperfork-agent.service" not in shop.build(on_root(shop, SYSTEMD))


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        ('user = "nemo"', "recipe.toml:2: the image's /etc/passwd has no 'nemo'"),
        ('user = "web:nemo"', "/etc/group has no 'nemo'"),
        ('user = "a b"', "write USER or USER:GROUP"),
        ("user = 1000", "must be a string"),
        ("init = true", "the image has no /sbin/init"),
        ('init = "systemd"', "start it with /"),
        ('init = "/bin/sh"\ncommand = ["sh"]', "give one of them"),
    ],
)
def test_mistake_is_named(shop, recipe, words):
    assert words in shop.refusal(on_root(shop, ACCOUNTS, recipe))
