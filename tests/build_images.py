#!/usr/bin/env python3
"""Builds the images that the boot tests need, since the lab has no network: build_images.py OUTDIR."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from container_tools import busybox_context, own_store
from image_inputs import add_wheel, docker_save, oci_layout, program, tar

ROOT = Path(__file__).resolve().parent.parent
# The only program in the container image, which so has no shell and no C library.
PROBE = rb"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	for (int i = 0; i < argc; i++)
		printf("[%s]", argv[i]);
	printf(" %s in %s\n", getenv("GREETING"), getcwd(NULL, 0));
	return 7;
}
"""
CONFIG = {
    "Entrypoint": ["probe", "two words"],
    "Cmd": ["$HOME"],
    "Env": ["PATH=/opt/bin", "GREETING=hello there"],
    "WorkingDir": "/srv/app",
}
TOOLS = """
packages = ["git", "make", "zsh", "python3-pip"]
files = { "/wheels/" = "demo-1.0-py3-none-any.whl" }
"""


def build(recipe, output):
    subprocess.run([ROOT / "build/lkvm-image", "build", recipe, "-o", output], check=True)


def build_containers(work, output):
    subprocess.run(["cc", "-static", "-s", "-xc", "-", "-o", work / "probe"], input=PROBE, check=True)
    layers = [tar(program("opt/bin/probe", (work / "probe").read_bytes()))]
    oci_layout(work / "oci", layers, CONFIG)
    (work / "docker").write_bytes(docker_save(layers, CONFIG))
    for name in ("docker", "oci"):  # make's target is last
        (work / "recipe.toml").write_text(f'from = "{name}"\n')
        build(work / "recipe.toml", output / f"{name}.cpio")


def build_named(work, output):
    """They go to OUTDIR as if it were XDG_DATA_HOME."""
    env = os.environ | own_store(work) | {"XDG_DATA_HOME": str(output.absolute())}
    busybox_context(work / "app", 'USER app\nWORKDIR /tmp\nCMD echo "$(id -un) in $PWD at $HOME"; exit 9\n')
    add_wheel(work, "demo", "def main(): print('demo runs')")
    (work / "tools.toml").write_text(TOOLS)
    for source, name in (("app", "app:1.0"), ("tools.toml", "tools")):
        subprocess.run(
            [ROOT / "build/lkvm-image", "build", work / source, "--name", name], env=env, check=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", metavar="OUTDIR", type=Path)
    output = parser.parse_args().output
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        build_named(Path(work), output)
        build_containers(Path(work), output)


if __name__ == "__main__":
    main()
