"""Building from OCI layouts and `docker save` archives."""

import gzip
import json
import random
import stat
import tarfile

import pytest
from image_inputs import (
    Layout,
    docker_save,
    entry,
    folder,
    hard_link,
    oci_layout,
    program,
    sha256,
    symlink,
    tar,
)
from image_workshop import command_of, workshop

SHELL = tar(program("bin/sh"))
CONFIG = {"Entrypoint": ["sh", "-e"], "Cmd": ["x y"], "Env": ["PATH=/bin", "A=1", "B=2"], "WorkingDir": "/w"}


@pytest.fixture
def shop():
    with workshop() as opened:
        yield opened


def from_layers(shop, *layers, config=None, recipe=""):
    oci_layout(shop.path / "oci", [SHELL, *layers], config)
    return shop.build(f'from = "oci"\n{recipe}')


@pytest.mark.parametrize("compression", ["plain", "gzip", "zstd"])
def test_every_packaging_gives_the_same_image(shop, compression):
    one, two = tar(entry("data", b"one")), tar(entry("data", b"two"))
    layers = [SHELL, one, two, one]
    oci_layout(shop.path / "oci", layers, CONFIG, compression=compression)
    with tarfile.open(shop.path / "oci.tar", "w") as archive:
        archive.add(shop.path / "oci", ".")
    shop.write("saved.tar.gz", gzip.compress(docker_save(layers, CONFIG, compression)))
    image = shop.build('from = "oci"')
    assert image["/data"].data == b"one"
    expected = [
        "arg=sh",
        "arg=-e",
        "arg=x y",
        "env=A=1",
        "env=B=2",
        "env=HOME=/root",
        "env=PATH=/bin",
        "cwd=/w",
    ]
    assert command_of(image) == expected
    assert shop.build('from = "oci.tar"') == image == shop.build('from = "saved.tar.gz"')


def test_recipe_overrides_the_image(shop):
    recipe = 'command = ["/bin/sh"]\nworkdir = "/mine"\nenv = { B = "3" }'
    image = from_layers(shop, config=CONFIG | {"User": "www"}, recipe=recipe)
    assert command_of(image) == [
        "arg=/bin/sh",
        "env=A=1",
        "env=B=3",
        "env=HOME=/root",
        "env=PATH=/bin",
        "cwd=/mine",
    ]
    assert "Warning: the image asks for the user 'www'" in shop.log


def test_whiteouts_hide_only_lower_layers(shop):
    lower = tar(
        *(entry(f"d/{name}") for name in ("gone", "stays", "tree/leaf", "opaque/old", "was-folder/x"))
    )
    upper = tar(
        entry("d/opaque/new"),
        entry("d/opaque/.wh..wh..opq"),
        entry("d/.wh.gone"),
        entry("d/.wh.tree"),
        entry("d/fresh"),
        entry("d/.wh.fresh"),
        entry("d/was-folder"),
        folder("d"),
    )
    names = [name.removeprefix("/d/") for name in from_layers(shop, lower, upper) if name.startswith("/d/")]
    assert names == ["fresh", "opaque", "opaque/new", "stays", "was-folder"]


def test_owners_modes_and_hard_links_survive(shop):
    layer = tar(
        entry("a", b"x", mode=0o4750, uid=5, gid=6), hard_link("b", "a"), entry("c", type=tarfile.CHRTYPE)
    )
    image = from_layers(shop, layer)
    assert (image["/a"].mode, image["/a"].uid, image["/a"].gid) == (stat.S_IFREG | 0o4750, 5, 6)
    assert image["/a"].inode == image["/b"].inode and image["/b"].data == b"x"
    assert "/c" not in image


def test_tools_follow_a_merged_usr_and_docs_go(shop):
    layer = tar(
        symlink("bin", "usr/bin"), *map(program, ["usr/bin/sh", "usr/bin/apt-get", "usr/share/man/x"])
    )
    image = from_layers(shop, layer)
    assert stat.S_ISLNK(image["/bin"].mode) and "/usr/bin/fork" in image
    assert "/usr/bin/apt-get" not in image and "/usr/share/man" not in image


def test_the_images_own_init_still_runs(shop):
    image = from_layers(shop, tar(program("init", b"theirs")), config={"Entrypoint": ["/init"]})
    assert image["/init"].data == b"# our init\n" and image["/init.image"].data == b"theirs"
    assert command_of(image)[0] == "arg=/init.image"


@pytest.mark.parametrize("kind", ["cpio", "ext4"])
def test_links_cannot_lead_out_of_the_root(shop, kind):
    victim = shop.write("outside/victim", "untouched")
    outside = str(victim.parent)
    links = tar(
        symlink("absolute", outside), symlink("relative", "../" * 30 + outside), symlink("etc", outside)
    )
    writes = tar(entry("absolute/.wh.victim"), entry("relative/victim", b"changed"), entry(f"{outside}/new"))
    image = from_layers(shop, links, writes)
    shop.make('from = "oci"', "--format", kind)
    assert image[str(victim)].data == b"changed"
    assert list(victim.parent.iterdir()) == [victim] and victim.read_text() == "untouched"


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (tar(entry("../escape")), "'../escape' has '..' in its path"),
        (tar(hard_link("a", "../../etc/passwd")), "has '..' in its path"),
        (tar(hard_link("a", "/etc/passwd")), "is no file in the image"),
        (tar(folder("d"), hard_link("d/loop", "d")), "is no file in the image"),
        (tar(symlink("a", "b"), symlink("b", "a"), entry("a/x")), "form a loop"),
        (tar(symlink(".", "/")), "replace the image's root"),
        (tar(entry("d/" * 500 + "x")), "too long"),
        (tar(entry("x", uid=2**40)), "has an owner outside"),
        (tar(entry("TRAILER!!!")), "would end a cpio archive"),
        (tar(entry("x", bytes(9000)))[:4000], "cut short"),
        (b"not a tar", "not a sound tar archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_layer(shop, layer, message):
    oci_layout(shop.path / "oci", [SHELL, layer])
    assert message in shop.refusal('from = "oci"')


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tar(program("bin/other")), "does not match its digest"),
        (gzip.compress(SHELL)[:-20], "does not decompress"),
        (b"\x28\xb5\x2f\xfd junk", "does not decompress"),
    ],
    ids=["changed", "gzip", "zstd"],
)
def test_damaged_blob(shop, content, message):
    oci_layout(shop.path / "oci", [SHELL], compression="plain")
    shop.write(f"oci/blobs/sha256/{sha256(SHELL)}", content)
    assert message in shop.refusal('from = "oci"')


def test_blob_that_links_to_a_host_file_is_not_read(shop):
    oci_layout(shop.path / "oci", [SHELL], compression="plain")
    blob = shop.path / "oci/blobs/sha256" / sha256(SHELL)
    blob.symlink_to(blob.rename(shop.path / "elsewhere"))
    assert "is missing" in shop.refusal('from = "oci"')


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("{", "is not JSON"),
        ("[]", "index.json is malformed"),
        ('{"manifests": [7]}', "manifests is malformed"),
        (json.dumps({"manifests": [{"digest": "sha256:../../x"}]}), "is not a SHA-256"),
        ("{}", "no image for linux/amd64"),
    ],
)
def test_bad_index(shop, index, message):
    shop.write("oci/index.json", index)
    assert message in shop.refusal('from = "oci"')


def test_tar_file_is_taken_for_a_root_only_if_it_looks_like_one(shop):
    shop.write("export.tar", gzip.compress(SHELL))
    assert shop.build('from = "export.tar"')["/bin/sh"].data == b"program"
    shop.write("export.tar", tar(entry("notes")))
    assert "name an OCI layout, the output of docker save, or a tar file of a root" in shop.refusal(
        'from = "export.tar"'
    )


def test_other_architecture(shop):
    oci_layout(shop.path / "oci", [SHELL], architecture="arm64")
    assert "the image is for linux/arm64" in shop.refusal('from = "oci"')


def test_tag_and_platform_pick_the_image(shop):
    layout = Layout(shop.path / "oci")

    def image(name, architecture):
        descriptor = layout.image([tar(program("bin/sh", name))], architecture=architecture)
        return descriptor | {"platform": {"os": "linux", "architecture": architecture}}

    def tagged(descriptor, tag):
        return descriptor | {"annotations": {"org.opencontainers.image.ref.name": tag}}

    both = layout.index(image(b"arm", "arm64"), image(b"new", "amd64"))
    layout.finish(tagged(image(b"old", "amd64"), "v1"), tagged(both, "v2"))
    assert "set 'tag' to one of v1, v2" in shop.refusal('from = "oci"')
    assert "tagged 'v3' (recipe.toml:2)" in shop.refusal('from = "oci"\ntag = "v3"')
    assert shop.build('from = "oci"\ntag = "v2"')["/bin/sh"].data == b"new"


def for_platform(layout, content, architecture, **more):
    descriptor = layout.image([tar(program("bin/sh", content))], architecture=architecture)
    return descriptor | {"platform": {"os": "linux", "architecture": architecture, **more}}


def test_plainest_variant_of_the_cpu_is_picked(shop):
    layout = Layout(shop.path / "oci")
    v2, v3 = (for_platform(layout, name.encode(), "amd64", variant=name) for name in ("v2", "v3"))
    layout.finish(layout.index(v2, for_platform(layout, b"plain", "amd64"), v3))
    assert shop.build('from = "oci"')["/bin/sh"].data == b"plain"
    layout.finish(v3, v2)
    assert shop.build('from = "oci"')["/bin/sh"].data == b"v2"


def test_docker_save_made_on_arm_that_also_holds_our_platform(shop):
    layout = Layout(shop.path / "oci")
    arm = for_platform(layout, b"arm", "arm64")
    unfetched = {"digest": f"sha256:{'0' * 64}", "platform": {"os": "linux", "architecture": "amd64"}}
    index = layout.index(arm, unfetched, for_platform(layout, b"ours", "amd64", variant="v2"))
    layout.finish(index | {"annotations": {"io.containerd.image.name": "docker.io/library/app:1"}})
    manifest = json.loads((shop.path / "oci/blobs" / arm["digest"].replace(":", "/")).read_text())
    config, layer = (
        f"blobs/{part['digest'].replace(':', '/')}" for part in (manifest["config"], *manifest["layers"])
    )
    shop.write(
        "oci/manifest.json", json.dumps([{"Config": config, "RepoTags": ["app:1"], "Layers": [layer]}])
    )
    assert shop.build('from = "oci"')["/bin/sh"].data == b"ours"
    assert shop.build('from = "oci"\ntag = "app:1"')["/bin/sh"].data == b"ours"


@pytest.mark.parametrize(
    ("command", "expected"), [(["sh", ""], ["sh", ""]), ([""], ["/bin/sh"]), (None, ["/bin/sh"])]
)
def test_empty_entry_point_is_none(shop, command, expected):
    records = command_of(from_layers(shop, config={"Entrypoint": [""], "Cmd": command}))
    assert [record[4:] for record in records if record.startswith("arg=")] == expected


def test_damaged_elf_files_are_copied_as_they_are(shop):
    with open("/bin/true", "rb") as source:
        original = source.read()
    generator = random.Random(0)
    files = {}
    for number in range(200):
        data = bytearray(original[: generator.randrange(8, 2 * len(original))])
        for _ in range(20):
            data[generator.randrange(6, min(len(data), 900))] = generator.randrange(256)
        files[f"/elf/{number}"] = bytes(data)
    image = from_layers(shop, tar(*(program(name, data) for name, data in files.items())))
    assert {name: image[name].data for name in files} == files
