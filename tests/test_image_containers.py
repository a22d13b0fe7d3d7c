"""Dockerfiles, a registry's images and named images, with the real Buildah, skopeo and registry."""

import fcntl
import json
import os
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from container_tools import busybox_context, own_store, registry
from harness import LKVM
from image_inputs import Layout, capable, entry, oci_layout, program, tar
from image_workshop import command_of, read_cpio


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return own_store(tmp_path_factory.mktemp("containers"))


@pytest.fixture
def image(store, tmp_path, monkeypatch):
    """Runs `lkvm image`, and returns what it printed."""

    def run(*arguments, status=0, **variables):
        own = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "XDG_DATA_HOME": "", **variables}
        argv = [LKVM, "image", *arguments]
        result = subprocess.run(
            argv, env=os.environ | store | own, capture_output=True, text=True, timeout=300
        )
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    monkeypatch.chdir(tmp_path)
    return run


def kept(name):
    return Path.home() / ".local/share/hyperfork/images" / name


def names(image):
    return {record["name"]: record["format"] for record in json.loads(image("list", "--json"))}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with registry(tmp_path_factory.mktemp("registry")) as listening:
        yield listening


def publish(folder, reference, content):
    """Pushes an image for two platforms, of which ours is the second."""
    layout = Layout(folder)

    def built_for(architecture, data):
        files = [
            program("bin/sh", data),
            entry("usr/share/doc/note"),
            entry("etc/passwd", b"web:x:33:33::/:\n"),
        ]
        descriptor = layout.image(
            [tar(*files)], {"User": "web", "Cmd": ["/bin/sh"]}, architecture=architecture
        )
        return descriptor | {"platform": {"os": "linux", "architecture": architecture}}

    layout.finish(layout.index(built_for("arm64", b"arm"), built_for("amd64", content)))
    argv = ["skopeo", "copy", "--all", "--dest-tls-verify=false", f"oci:{folder}", f"docker://{reference}"]
    subprocess.run(argv, check=True)


def test_folder_with_a_dockerfile_becomes_a_named_image(image, tmp_path):
    lines = "ARG WORD=none\nRUN mkdir -p /usr/share/doc; echo $WORD >/usr/share/doc/word\nUSER app\n"
    busybox_context(tmp_path / "my app", lines + 'WORKDIR /srv\nENV A="b c"\nENTRYPOINT [""]\nCMD ["id"]\n')
    assert "lkvm run -i my-app" in image("build", "my app", "--build-arg", "WORD=it's $(here)")
    made = read_cpio(kept("my-app.cpio"))
    assert made["/usr/share/doc/word"].data == b"it's $(here)\n"
    assert {"arg=id", "env=A=b c", "user=app", "cwd=/srv"} <= set(command_of(made))
    assert "env=HOME=/root" not in command_of(made)


def test_dockerfile_saved_on_windows_with_a_stage_and_a_context(image, tmp_path):
    context = busybox_context(tmp_path / "app", "RUN echo first >/stage\nFROM bare\nRUN echo last >/stage\n")
    text = "\ufeff" + (context / "Dockerfile").read_text().replace("\n", "\r\n")
    (tmp_path / "web.dockerfile").write_text(text, newline="")
    image("build", "web.dockerfile", "--context", "app", "--target", "bare", "-o", "out.cpio")
    assert read_cpio(tmp_path / "out.cpio")["/stage"].data == b"first\n"


def test_recipe_starts_from_a_dockerfile(image, tmp_path):
    busybox_context(tmp_path / "app", "USER 1234:5\n", name="Containerfile")
    (tmp_path / "r.toml").write_text('from = "app"\ncommand = ["true"]')
    image("build", "r.toml")
    assert {"arg=true", "user=1234:5"} <= set(command_of(read_cpio(tmp_path / "r.cpio")))


def test_failures_are_named_and_leave_no_image(image, tmp_path):
    busybox_context(tmp_path / "app", "RUN echo no luck; exit 3\n")
    said = image("build", "app", status=128)
    assert "no luck\n" in said and "cannot build app/Dockerfile: buildah exited with 3" in said
    assert "holds no Dockerfile" in image("build", ".", status=128)
    assert "there is no file Dockerfile" in image("build", "Dockerfile", status=128)
    (tmp_path / "bin").mkdir()
    assert "install buildah" in image("build", "app", status=128, PATH=str(tmp_path / "bin"))
    assert names(image) == {}


@pytest.mark.parametrize("engine", ["skopeo", "buildah"])
def test_pull_takes_our_platform_whole_and_with_its_user(image, address, tmp_path, engine):
    reference = f"{address}/team/{engine}:3.12-slim"
    for content in (b"first", b"second"):
        publish(tmp_path / "oci", reference, content)
        image("pull", f"docker://{reference}", "--engine", engine)
        made = read_cpio(kept(f"{engine}:3.12-slim.cpio"))
        assert made["/bin/sh"].data == content
    assert "/usr/share/doc/note" in made and "user=web" in command_of(made)
    assert f"cannot pull {address}/absent:latest" in image(
        "pull", f"{address}/absent", "--engine", engine, status=128
    )


def test_recipe_keeps_its_registry_image_until_refresh(image, address, tmp_path):
    publish(tmp_path / "oci", f"{address}/python", b"first")
    (tmp_path / "r.toml").write_text(f'from = "docker://{address}/python"')
    image("build", "r.toml")
    publish(tmp_path / "oci", f"{address}/python", b"second")
    for flags, content in (([], b"first"), (["--refresh"], b"second")):
        image("build", "r.toml", *flags)
        made = read_cpio(tmp_path / "r.cpio")
        assert made["/bin/sh"].data == content and "user=web" in command_of(made)
    image("pull", f"docker://{address}/python")
    assert names(image) == {"python:latest": "cpio"}


def test_names_are_listed_replaced_and_removed(image, tmp_path):
    (tmp_path / "r.toml").write_text('from = "oci"')
    for name, extra in (
        ("a", entry("large", bytes(129 << 20))),
        ("b", capable("ping")),
        ("c", entry("small")),
    ):
        shutil.rmtree(tmp_path / "oci", ignore_errors=True)
        oci_layout(tmp_path / "oci", [tar(program("bin/sh"), extra)], compression="plain")
        image("build", "r.toml", "--name", name)
    assert names(image) == {"a": "ext4", "b": "ext4", "c": "cpio"}
    image("build", "r.toml", "--name", "a")
    assert [line.split()[:2] for line in image("list").splitlines()[1:]] == [
        ["a", "cpio"],
        ["b", "ext4"],
        ["c", "cpio"],
    ]
    assert "no image is named '../r'" in image("rm", "a", "../r", "c", status=128)
    assert names(image) == {"b": "ext4"}
    with kept("b.ext4").open("rb") as disk:
        fcntl.fcntl(disk, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, 0, 1, 0))
        assert "in use by a VM" in image("rm", "b", status=128)
        assert "in use by a VM" in image("build", "r.toml", "--name", "b", status=128)
    for name in ("python", "../up", "a,ro", ""):
        assert f"'{name}' " in image("build", "r.toml", f"--name={name}", status=128)
    assert names(image) == {"b": "ext4"}
