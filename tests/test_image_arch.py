"""Images for arm64, built on x86."""

import struct

import pytest
from image_inputs import Layout, add_deb, add_wheel, entry, oci_layout, program, tar
from image_workshop import GUEST_FILES, workshop

ARM64 = ("--arch", "arm64")
ARM64_ELF = b"\x7fELF\x02\x01" + struct.pack("<12xH44x", 183)
APP = 'packages = ["app"]\ncommand = ["app"]\n'


@pytest.fixture
def shop():
    with workshop() as opened:
        for name in GUEST_FILES:
            opened.write(f"tool/arm64/guest/{name}", f"# arm64's {name}\n", 0o755)
        for architecture in ("amd64", "arm64"):
            files = [program("usr/bin/app", architecture.encode())]
            add_deb(opened.mirror, "app", files, architecture=architecture)
        yield opened


def test_packages_and_our_own_files_are_the_architectures(shop):
    for flags, app, init in [
        ((), b"amd64", b"# our init\n"),
        (ARM64, b"arm64", b"# arm64's init\n"),
        (("--arch=aarch64",), b"arm64", b"# arm64's init\n"),
        (("--arch=amd64",), b"amd64", b"# our init\n"),
    ]:
        image = shop.build(APP, *flags)
        assert (image["/usr/bin/app"].data, image["/init"].data) == (app, init)


def test_default_is_that_of_the_builders_own_files(shop):
    shop.write("tool/guest/init", ARM64_ELF, 0o755)
    image = shop.build(APP)
    assert (image["/usr/bin/app"].data, image["/init"].data) == (b"arm64", ARM64_ELF)
    assert "x86_64/guest lacks them" in shop.refusal(APP, "--arch=x86_64")


def test_container_image_is_picked_or_refused_by_platform(shop):
    layout = Layout(shop.path / "oci")

    def image(architecture, **more):
        descriptor = layout.image([tar(program("bin/sh", architecture.encode()))], architecture=architecture)
        return descriptor | {"platform": {"os": "linux", "architecture": architecture, **more}}

    layout.finish(layout.index(image("amd64"), image("arm64", variant="v8")))
    assert shop.build('from = "oci"', *ARM64)["/bin/sh"].data == b"arm64"
    oci_layout(shop.path / "x86", [tar(program("bin/sh"))])
    assert "is for linux/amd64; save one for linux/arm64" in shop.refusal('from = "x86"', *ARM64)


def test_each_architecture_gets_its_own_wheel(shop):
    shop.add_uv()
    python = [
        program("usr/bin/python3"),
        entry("usr/lib/python3.12/os.py"),
        entry("lib/libc.so.6", b"GLIBC_2.36\0"),
    ]
    shop.write("root.tar", tar(program("bin/sh"), *python))
    for machine in ("x86_64", "aarch64"):
        add_wheel(shop.wheels, "top", f"# {machine}", tag=f"py3-none-manylinux_2_28_{machine}")
    for machine in ("x86_64", "aarch64"):
        image = shop.build('from = "root.tar"\nrequirements = ["top"]', "--arch", machine)
        assert image["/usr/lib/python3.12/site-packages/top.py"].data == f"# {machine}".encode()


def test_what_would_have_to_boot_here_is_refused(shop):
    assert "'run' and 'scripts' need a VM" in shop.refusal(APP + 'run = ["true"]', *ARM64)
    named = shop.run("build", "recipe.toml", "--name", "app", *ARM64)
    assert named.returncode == 128 and "cannot boot an image for arm64" in named.stderr
    unknown = shop.run("build", "recipe.toml", "--arch", "riscv64")
    assert unknown.returncode == 129 and "invalid choice: 'riscv64'" in unknown.stderr
