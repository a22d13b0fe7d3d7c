"""Compiles the image's Python sources ahead of time, with a host interpreter of the same version.

The image's own interpreter is untrusted, and is never run.
"""

import json
import posixpath
import re
import sys
from pathlib import Path

from . import host
from .python import Python
from .report import info, warn
from .tree import Extent, Tree, encode, file

# Runs under any Python from 3.7. marshal's output depends on what its process has already interned, so each
# file is compiled in a fresh fork. Hashes tie bytecode to source because a kernel may not keep the times in
# an initramfs. A source that does not compile leaves an empty result.
COMPILER = """\
import json, os, py_compile, sys

for line in sys.stdin:
    if os.fork() == 0:
        source, result, name = json.loads(line)
        try:
            py_compile.compile(source, result, name, True, 0, py_compile.PycInvalidationMode.CHECKED_HASH)
        except py_compile.PyCompileError:
            open(result, "w").close()
        os._exit(0)
    if os.wait()[1]:
        sys.exit("the compiler failed on " + json.loads(line)[2])
"""
VERSIONED_PATH = re.compile(r"/lib(?:64)?/python(3\.\d+)/")


def compile_all(tree: Tree, pythons: list[Python], work: Path) -> None:
    """A source under lib/pythonX.Y is compiled for that version, and any other for the first Python."""
    sources: dict[str, list[str]] = {python.version: [] for python in pythons}
    for path, node in tree.walk():
        if node.is_file and path.endswith(".py"):
            match = VERSIONED_PATH.search(path)
            sources.get(match[1] if match else pythons[0].version, []).append(path)
    for version, paths in sources.items():
        ours = version == f"{sys.version_info.major}.{sys.version_info.minor}"
        interpreter = sys.executable if ours else host.working_program(f"python{version}", "-VV")
        if interpreter:
            _compile(tree, paths, version, interpreter, work)
        else:
            warn(f"no bytecode is compiled for Python {version}; put python{version} on the host's PATH")


def _compile(tree: Tree, paths: list[str], version: str, interpreter: str, work: Path) -> None:
    purpose = f"compile bytecode with {interpreter}"
    build = host.run(purpose, [interpreter, "-VV"]).stdout
    cache = host.cache(f"bytecode-{host.cache_key(build, COMPILER.encode())}")
    results: dict[str, Path] = {}
    jobs = []
    for path in paths:
        source = node.read() if (node := tree.get(path)) else b""
        results[path] = cache / host.cache_key(encode(path), source)
        if not results[path].exists():
            copy = work / f"{results[path].name}.py"
            copy.write_bytes(source)
            jobs.append(json.dumps([str(copy), str(results[path]), path]) + "\n")
    if jobs:
        info(f"compiling {len(jobs)} Python files")
        argv = [interpreter, "-I", "-S", "-Wignore", "-c", COMPILER]
        with host.locked(cache):
            host.run(purpose, argv, stdin="".join(jobs).encode())
    for path, result in results.items():
        folder, name = posixpath.split(path.removesuffix(".py"))
        if size := result.stat().st_size:
            tag = f"cpython-{version.replace('.', '')}"
            tree.add(f"{folder}/__pycache__/{name}.{tag}.pyc", file(Extent(result, 0, size)))
