"""Debian packages and PyPI requirements, from a mirror and wheels that the tests make."""

import marshal
import subprocess

import pytest
from image_inputs import add_deb, add_wheel, entry, folder, oci_layout, program, sha256, symlink, tar
from image_workshop import PYTHON, workshop

LIB = "usr/lib/x86_64-linux-gnu"
APP = 'packages = ["app"]\ncommand = ["app"]\n'
VERSION = subprocess.check_output(
    [PYTHON, "-c", "import sys; print('3.%d' % sys.version_info[1])"], text=True
).strip()
SITE = f"/usr/local/lib/python{VERSION}/dist-packages"
PYC = f"cpython-{VERSION.replace('.', '')}.pyc"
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
        add_deb(mirror, "python3", python_files("usr", VERSION, b"'dist-packages'"), depends="libc6")
        add_deb(mirror, "libc6", [entry(f"{LIB}/libc.so.6", b"GLIBC_2.17\0GLIBC_2.28\0")])
        add_deb(mirror, "libstdc++6", [])
        add_deb(mirror, "zlib1g", [])
        yield opened


def python_files(prefix, version, site=b""):
    library = f"{prefix}/lib/python{version}"
    return [program(f"{prefix}/bin/python3"), entry(f"{library}/os.py"), entry(f"{library}/site.py", site)]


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
    assert "DO NOT MATCH THE HASHES" in shop.refusal(recipe)
    shop.write("needs.txt", "top\n-e .\n")
    assert "needs.txt:2: '-e .' is not a PyPI requirement" in shop.refusal(recipe)


def test_wheel_for_a_newer_c_library_is_refused_with_its_line(shop):
    add_wheel(shop.wheels, "top", "")
    add_wheel(shop.wheels, "too_new", "", tag="py3-none-manylinux_2_34_x86_64")
    message = shop.refusal('requirements = [\n"top",\n"Too_New>=1"]')
    assert "recipe.toml:3: PyPI has no wheel of 'Too_New>=1'" in message


def test_requirements_go_to_a_container_images_own_python(shop):
    add_wheel(shop.wheels, "top", "", tag="cp399-cp399-musllinux_1_2_x86_64")
    oci_layout(shop.path / "oci", [tar(*python_files("usr/local", "3.99"), entry("lib/ld-musl-x86_64.so.1"))])
    image = shop.build('from = "oci"\nrequirements = ["top"]\ncommand = ["top"]')
    site = "/usr/local/lib/python3.99/site-packages"
    assert {f"{site}/top.py", f"{site}/hyperfork_guest.py"} <= image.keys()
    assert "Warning: no bytecode is compiled for Python 3.99" in shop.log
