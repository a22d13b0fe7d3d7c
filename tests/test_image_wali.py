"""What the image builder does with WebAssembly modules."""

import shutil

import pytest
from harness import BUILD
from image_workshop import workshop

MODULE = BUILD / "tests/wali/server.wasm"
RECIPE = 'command = ["/srv/app.wasm"]\n[files]\n"/srv" = "srv"\n'


@pytest.fixture
def shop():
    with workshop() as shop:
        shop.write("srv/app.wasm", MODULE.read_bytes())
        yield shop


def add_runtime(shop):
    shutil.copytree(BUILD / "guest/wali", shop.path / "tool/guest/wali")


def test_modules_become_programs_and_are_compiled_once(shop):
    add_runtime(shop)
    shop.write("srv/copy", MODULE.read_bytes())
    shop.write("srv/OTHER.WASM", (MODULE.parent / "jumps.wasm").read_bytes())
    image = shop.build(RECIPE)
    assert {image[f"/srv/{name}"].mode & 0o777 for name in ("app.wasm", "copy", "OTHER.WASM")} == {0o755}
    assert sum(path.endswith(".cwasm") for path in image) == shop.log.count("compiling") == 2
    assert shop.build(RECIPE) == image and "compiling" not in shop.log
    shop.clear_cache()
    assert shop.build(RECIPE) == image


def test_other_webassembly_stays_data_and_needs_no_runtime(shop):
    shop.write("srv/app.wasm", MODULE.read_bytes().replace(b"\4wali", b"\4wasi"))
    shop.write("srv/start", "#!/srv/start\n", 0o755)
    image = shop.build(RECIPE.replace("app.wasm", "start"))
    assert image["/srv/app.wasm"].mode & 0o777 == 0o644 and not any("wali" in path for path in image)
    assert "/srv/app.wasm is not a WALI module" in shop.log


def test_a_missing_runtime_is_named(shop):
    assert "run make wali" in shop.refusal(RECIPE)


def test_a_module_that_cannot_run_fails_the_build(shop):
    add_runtime(shop)
    shop.write("srv/app.wasm", MODULE.read_bytes().replace(b"SYS_futex", b"SYS_xetuf"))
    assert "cannot compile /srv/app.wasm: the import wali.SYS_xetuf is not" in shop.refusal(RECIPE)
