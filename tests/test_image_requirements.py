"""PyPI requirements, from wheels that the tests make."""

import marshal
import subprocess
import zipfile

import pytest
from image_inputs import add_deb, add_wheel, entry, folder, oci_layout, program, sha256, symlink, tar
from image_workshop import PYTHON, ROOT, workshop

LIB = "usr/lib/x86_64-linux-gnu"
VERSION = subprocess.check_output(
    [PYTHON, "-c", "import sys; print('3.%d' % sys.version_info[1])"], text=True
).strip()
SITE = f"/usr/local/lib/python{VERSION}/dist-packages"
PYC = f"cpython-{VERSION.replace('.', '')}.pyc"
GLIBC = entry(f"{LIB}/libc.so.6", b"GLIBC_2.17\0GLIBC_2.28\0")
IMAGES_SITE = "/usr/local/lib/python3.12/site-packages"


@pytest.fixture
def shop():
    with workshop() as opened:
        opened.add_uv()
        mirror = opened.mirror
        add_deb(mirror, "python3", python_files("usr", VERSION, b"'dist-packages'"), depends="libc6")
        add_deb(mirror, "libc6", [GLIBC])
        add_deb(mirror, "libstdc++6", [])
        add_deb(mirror, "zlib1g", [])
        yield opened


def python_files(prefix, version, site=b""):
    library = f"{prefix}/lib/python{version}"
    modules = [entry(f"{library}/{name}", site) for name in ("os.py", "site.py", "EXTERNALLY-MANAGED")]
    return [program(f"{prefix}/bin/python3", f"\0{version}.7\0".encode()), *modules]


def in_image(shop, requirements, *entries, env=()):
    """Builds on a container image that has Python 3.12.7."""
    layer = tar(program("bin/sh"), GLIBC, *python_files("usr/local", "3.12"), *entries)
    oci_layout(shop.path / "oci", [layer], {"Env": list(env)})
    return shop.build(f'from = "oci"\nrequirements = {requirements!r}')


def installed(site, name, version, *files):
    record = f"{name}-{version}.dist-info"
    return [
        *(entry(f"{site}/{path}") for path in files if not path.startswith("/")),
        entry(f"{site}/{record}/METADATA", f"Name: {name}\nVersion: {version}\n".encode()),
        entry(f"{site}/{record}/RECORD", "".join(f"{path},,\n" for path in files).encode()),
    ]


def test_requirements_are_installed_compiled_cached_and_reproducible(shop):
    add_wheel(shop.wheels, "top", "import below\n", requires=["below"])
    add_wheel(shop.wheels, "below", "SET = {'a', 'b'}\n", tag="py3-none-manylinux_2_24_x86_64")
    shop.write("app.py", "print('hello')\n")
    shop.write("broken.py", "print 'hello'\n")
    recipe = (
        'requirements = ["top>=1"]\ncommand = ["top"]\nfiles = {"/app.py" = "app.py", "/b.py" = "broken.py"}'
    )
    image = shop.build(recipe)
    assert image["/usr/local/bin/top"].data.startswith(b"#!/usr/bin/python3\n")
    for name in ("top", "below", "hyperfork_guest"):
        assert {f"{SITE}/{name}.py", f"{SITE}/__pycache__/{name}.{PYC}"} <= image.keys()
    assert not [name for name in image if name.endswith("EXTERNALLY-MANAGED")]
    assert f"{SITE}/libhyperfork-guest.so" in image and f"/__pycache__/b.{PYC}" not in image
    assert marshal.loads(image[f"/__pycache__/app.{PYC}"].data[16:]).co_filename == "/app.py"
    assert not any(str(shop.path).encode() in item.data for item in image.values())

    first = (shop.path / "out.cpio").read_bytes()
    shop.clear_cache()
    assert shop.make(recipe).read_bytes() == first
    for source in (shop.mirror, shop.wheels):
        source.rename(f"{source}-away")
    assert shop.make(recipe).read_bytes() == first
    assert "downloading" not in shop.log and "compiling" not in shop.log


def test_requirements_file_with_comments_and_hashes(shop):
    add_wheel(shop.wheels, "top", "")
    digest = sha256(next(shop.wheels.iterdir()).read_bytes())
    recipe = 'requirements = "needs.txt"\ncommand = ["top"]'
    shop.write("needs.txt", f"# pinned\r\n\r\ntop==1.0 \\\r\n    --hash=sha256:{digest}  # why\r\n")
    assert f"{SITE}/top.py" in shop.build(recipe)
    shop.write("needs.txt", f"top==1.0 --hash=sha256:{'0' * 64}\n")
    assert "Hash mismatch" in shop.refusal(recipe)
    shop.write("needs.txt", "top\n-e .\n")
    assert "needs.txt:2: '-e .' is not a PyPI requirement" in shop.refusal(recipe)


def test_wheel_for_a_newer_c_library_is_refused_with_its_line(shop):
    add_wheel(shop.wheels, "top", "")
    add_wheel(shop.wheels, "too_new", "", tag="py3-none-manylinux_2_34_x86_64")
    message = shop.refusal('requirements = [\n"top",\n"Too_New>=1"]')
    assert "recipe.toml:3: PyPI has no wheel of 'Too_New>=1'" in message


def test_requirements_go_to_a_container_images_own_python(shop):
    add_wheel(shop.wheels, "top", "", tag="cp39-cp39-musllinux_1_2_x86_64")
    oci_layout(shop.path / "oci", [tar(*python_files("usr/local", "3.9"), entry("lib/ld-musl-x86_64.so.1"))])
    image = shop.build('from = "oci"\nrequirements = ["top"]\ncommand = ["top"]')
    site = "/usr/local/lib/python3.9/site-packages"
    assert {f"{site}/top.py", f"{site}/hyperfork_guest.py"} <= image.keys()
    assert "Warning: no bytecode is compiled for Python 3.9" in shop.log


def test_requirements_go_to_the_environment_that_is_first_on_the_path(shop):
    add_wheel(shop.wheels, "top", "")
    site = "/opt/venv/lib/python3.12/site-packages"
    venv = [
        entry("opt/venv/pyvenv.cfg"),
        symlink("opt/venv/bin/python", "/usr/local/bin/python3"),
        folder(site),
    ]
    image = in_image(shop, ["top"], *venv, env=["PATH=/opt/venv/bin:/usr/local/bin:/bin"])
    assert {f"{site}/top.py", f"{site}/hyperfork_guest.py"} <= image.keys()
    assert image["/opt/venv/bin/top"].data.startswith(b"#!/opt/venv/bin/python\n")
    assert f"{IMAGES_SITE}/top.py" not in image
    assert f"{IMAGES_SITE}/top.py" in in_image(shop, ["top"], *venv)


def test_old_version_goes_and_one_that_will_do_stays(shop):
    victim = shop.write("victim", "untouched")
    add_wheel(shop.wheels, "top", "", version="2.0", requires=["below"])
    add_wheel(shop.wheels, "below", "newer", version="5")
    files = ["top/__init__.py", "top/fast.so", "../../../bin/old-top", str(victim)]
    old = [entry for entry in installed(IMAGES_SITE, "Top", "1.10", *files) if ".." not in entry[0].name]
    old += [
        entry(f"{IMAGES_SITE}/top/__pycache__/__init__.cpython-312.pyc"),
        program("usr/local/bin/old-top"),
    ]
    old += installed("/home/app/.local/lib/python3.12/site-packages", "top", "1.0", "top.py")
    old += [entry("task/top.egg-info/PKG-INFO", b"Name: top\nVersion: 0.1\n"), entry("task/top/__init__.py")]
    old += [entry("task/top.egg-info/top_level.txt", b"top\n")]
    image = in_image(
        shop, ["top>=2"], *old, *installed(IMAGES_SITE, "below", "4", "below.py"), env=["PYTHONPATH=/task"]
    )
    left = {
        name for name in image if "top" in name.lower() and not name.endswith(".pyc") and "-2.0." not in name
    }
    assert left == {f"{IMAGES_SITE}/top.py", "/usr/local/bin/top"}
    assert image[f"{IMAGES_SITE}/below.py"].data == b"" and f"{IMAGES_SITE}/below-4.dist-info/RECORD" in image
    assert victim.read_text() == "untouched"


def test_odd_old_distributions_neither_fail_the_build_nor_take_others_with_them(shop):
    add_wheel(shop.wheels, "top", "", version="2")
    add_wheel(shop.wheels, "torn", "", version="2")
    old = installed(IMAGES_SITE, "legacy", "0.1.43ubuntu1", "legacy.py", "spaces/other.py")
    old += installed(IMAGES_SITE, "torn", "1")[:1]
    old += [entry(f"{IMAGES_SITE}/torn-1.dist-info/RECORD", b'"open\n' + b"line,,\n" * 30000)]
    old += [entry(f"{IMAGES_SITE}/top.egg-info/PKG-INFO", b"Name: top\nVersion: 1\n")]
    old += [entry(f"{IMAGES_SITE}/top.egg-info/top_level.txt", b"spaces\n")]
    image = in_image(shop, ["top>=2", "torn>=2"], *old)
    assert {f"{IMAGES_SITE}/{name}.py" for name in ("top", "torn", "legacy", "spaces/other")} <= image.keys()


def test_glibc_between_two_that_uv_knows(shop):
    glibc = entry(f"{LIB}/libc.so.6", b"GLIBC_2.27\0")
    for name, minor in (("fits", 24), ("too_new", 28)):
        add_wheel(shop.wheels, name, "", tag=f"py3-none-manylinux_2_{minor}_x86_64")
    assert f"{IMAGES_SITE}/fits.py" in in_image(shop, ["fits"], glibc)
    assert "has no wheel of 'too_new'" in shop.refusal('from = "oci"\nrequirements = ["too_new"]')


def test_markers_follow_the_image(shop):
    needs = ['new ; python_version >= "3.12"', 'absent ; python_version < "3.12"']
    add_wheel(shop.wheels, "top", "", requires=needs)
    for name in ("new", "exact"):
        add_wheel(shop.wheels, name, "")
    listed = [
        "top==1.0 ; python_full_version == '3.12.*'",
        "exact ; python_full_version >= '3.12.7' and platform_machine in 'x86_64, AMD64'",
        "absent ; python_full_version == '3.11.*'",
    ]
    assert {f"{IMAGES_SITE}/{name}.py" for name in ("top", "new", "exact")} <= in_image(shop, listed).keys()


def test_glibc_image_that_also_holds_musl_gets_glibc_wheels(shop):
    for kind in ("manylinux_2_17", "musllinux_1_2"):
        add_wheel(shop.wheels, "top", f"# {kind}", tag=f"cp312-cp312-{kind}_x86_64")
    image = in_image(shop, ["top"], entry("lib/ld-musl-x86_64.so.1"))
    assert image[f"{IMAGES_SITE}/top.py"].data == b"# manylinux_2_17"


def test_locally_built_wheels_by_name_and_by_path(shop):
    data = {"top-1.0.data/data/share/top/settings": "data"}
    add_wheel(shop.wheels, "top", "", tag="cp312-cp312-linux_x86_64", more=data)
    (shop.path / "my wheels").mkdir()
    for text in ("# first", "# rebuilt"):
        add_wheel(shop.path / "my wheels", "own", text, tag="cp312-cp312-linux_x86_64", requires=["top"])
        image = in_image(shop, ["my wheels/own-1.0-cp312-cp312-linux_x86_64.whl"])
        assert image[f"{IMAGES_SITE}/own.py"].data == text.encode()
    assert image["/usr/local/share/top/settings"].data == b"data" and f"{IMAGES_SITE}/share" not in image
    assert not any(str(shop.path).encode() in item.data for item in image.values())


def test_inactive_shims_are_passed_over(shop):
    add_wheel(shop.wheels, "top", "")
    for name in ("python3.12", "uv"):
        shop.write(f"shims/{name}", "#!/bin/sh\necho pyenv: command not found >&2; exit 127\n", 0o755)
    shop.env["PATH"] = f"{shop.path}/shims:{shop.env['PATH']}"
    assert f"{IMAGES_SITE}/top.py" in in_image(shop, ["top"])


def test_pip_fetches_uv_for_a_host_without_it(shop):
    add_wheel(shop.wheels, "top", "")
    recipe = 'requirements = ["top"]\ncommand = ["top"]'
    shop.env["PATH"] = "/usr/bin:/bin"
    assert "or put uv on the PATH" in shop.refusal(recipe)
    add_wheel(shop.wheels, "uv", "", version="0.13")
    with zipfile.ZipFile(shop.wheels / "uv-0.13-py3-none-any.whl") as wheel:
        parts = {name: wheel.read(name) for name in wheel.namelist() if "entry_points" not in name}
    with zipfile.ZipFile(shop.wheels / "uv-0.13-py3-none-any.whl", "w") as wheel:
        for name, content in parts.items():
            wheel.writestr(name, content)
        wheel.write(ROOT / "build/venv/bin/uv", "uv-0.13.data/scripts/uv")
    assert f"{SITE}/top.py" in shop.build(recipe)
