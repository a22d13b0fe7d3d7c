"""Takes the compiler's command line. It compiles each source once, and links the objects twice."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .definitions import MARK, SIZE_MARK, SourceError
from .stubs import rewrite

PREFIX = Path(sys.argv[0]).resolve().parent / "virtine"
COMPILER = shlex.split(os.environ.get("VIRTINE_CC") or "cc")
HEADERS = ["-isystem", str(PREFIX / "include")]
MARKS = ["-DVIRTINE_CC", "-include", str(PREFIX / "share/marked.h")]
# With these the linker can leave out of the guest what no marked function uses.
SECTIONS = ["-ffunction-sections", "-fdata-sections"]
# Each step gets all the user's flags, and Clang warns of those that it has no use for.
QUIET = ["-Qunused-arguments"] * ("clang" in os.path.realpath(shutil.which(COMPILER[0]) or ""))
TAKES_A_VALUE = re.compile(
    r"-([oxeuzlLTBDUI]|M[FTQ]|i(nclude|macros|system|quote|dirafter|sysroot)|X\w+|target|-sysroot|-param)"
)
ONLY_FOR_THE_HOST = ("-shared", "-pie", "-static-pie", "-rdynamic")
# The linker's flags for dynamic linking, or for other outputs. The first kind take a value.
DYNAMIC_WITH_VALUE = re.compile(r"--?(soname|h|rpath(-link)?|R|version-script|dynamic-(list|linker)|Map)")
DYNAMIC = re.compile(
    rf"({DYNAMIC_WITH_VALUE.pattern})=.*|--?(Bdynamic|dy|call_shared|shared|pie|E|export-dynamic.*|no-gc-sections)"
)
SOURCES = (".c", ".s", ".S", ".i")
IMAGE = """
.section .rodata
.globl virtine__image, virtine__image_end
.hidden virtine__image, virtine__image_end
virtine__image: .incbin "guest"
virtine__image_end:
.section .note.GNU-stack, "", @progbits
"""

# A flag with its value, or a file.
Argument = tuple[str, ...]


def split(words: list[str]) -> list[Argument]:
    arguments: list[Argument] = []
    rest = iter(words)
    for word in rest:
        if TAKES_A_VALUE.fullmatch(word):
            arguments.append((word, next(rest, "")))
        elif word.startswith("@"):
            arguments += split(shlex.split(os.fsdecode(Path(word[1:]).read_bytes())))
        elif word.startswith("-Wl,"):
            arguments += [("-Xlinker", flag) for flag in word.split(",")[1:]]
        elif word[:2] in ("-o", "-x", "-l", "-L"):
            arguments.append((word[:2], word[2:]))
        else:
            arguments.append((word,))
    return arguments


def flatten(arguments: list[Argument]) -> list[str]:
    return [word for argument in arguments for word in argument]


def is_file(argument: Argument) -> bool:
    return not argument[0].startswith("-")


def is_source(argument: Argument) -> bool:
    return is_file(argument) and argument[0].endswith(SOURCES)


def run(*words: str | Path) -> None:
    subprocess.run([*COMPILER, *words], check=True)


def compile_source(source: str, output: Path, named: Path, flags: list[Argument], work: Path) -> None:
    """`named` is the object as the user knows it, which a file of dependencies is named after."""
    given = {flag[0][:3] for flag in flags}
    common = [*HEADERS, *SECTIONS, *QUIET, *flatten([flag for flag in flags if not flag[0].startswith("-M")])]
    depends = flatten([flag for flag in flags if flag[0].startswith("-M")])
    if given & {"-MD", "-MM"}:
        depends += [] if "-MF" in given else ["-MF", str(named.with_suffix(".d"))]
        depends += [] if given & {"-MT", "-MQ"} else ["-MQ", str(named)]
    if source.endswith(".c"):
        expanded = work / "source.i"
        run(*common, *depends, *MARKS, "-E", source, "-o", expanded)
        text = expanded.read_text(errors="surrogateescape")
        if MARK in text or SIZE_MARK in text:
            expanded.write_text(rewrite(text), errors="surrogateescape")
            # The comments that excuse a fall-through are gone by now.
            source, depends = str(expanded), ["-Wno-implicit-fallthrough"]
    run(*common, *depends, source, "-o", output)


def has_archive(library: str, arguments: list[Argument]) -> bool:
    name = library[1:] if library.startswith(":") else f"lib{library}.a"
    found = subprocess.check_output([*COMPILER, f"-print-file-name={name}"]).strip()
    folders = [argument[1] for argument in arguments if argument[0] == "-L"]
    return name.endswith(".a") and (
        os.path.isabs(found) or any(Path(path, name).exists() for path in folders)
    )


def suits_guest(before: Argument, argument: Argument, arguments: list[Argument]) -> bool:
    if argument[0] == "-l":
        return has_archive(argument[1], arguments)
    if argument[0] == "-Xlinker":
        is_value = before[0] == "-Xlinker" and DYNAMIC_WITH_VALUE.fullmatch(before[1])
        return not (is_value or DYNAMIC_WITH_VALUE.fullmatch(argument[1]) or DYNAMIC.fullmatch(argument[1]))
    if is_file(argument):
        return ".so" not in Path(argument[0]).suffixes
    return argument[0] not in ONLY_FOR_THE_HOST


def link_guest(arguments: list[Argument], work: Path) -> None:
    """Its warnings are dropped, as glibc gives them even for functions that only the host's side uses."""
    pairs = zip([("",), *arguments], arguments, strict=False)
    kept = flatten([argument for before, argument in pairs if suits_guest(before, argument, arguments)])
    flags = ["-static", "-no-pie", "-Wl,--wrap=main,--gc-sections,--strip-debug", "-o", f"{work}/guest"]
    command: list[str | Path] = [*COMPILER, *HEADERS, *QUIET, work / "marked_guest.o", *kept, *flags]
    result = subprocess.run(command, stderr=subprocess.PIPE, check=False)
    if result.returncode:
        sys.stderr.buffer.write(result.stderr)
        sys.exit("virtine-cc: cannot link the guest; all that a marked function uses needs a static library")


def link(arguments: list[Argument], output: str, work: Path) -> None:
    (work / "image.s").write_text(IMAGE)
    runtimes = [PREFIX / "share/marked_host.c", PREFIX / "share/marked_guest.c"]
    build: list[str | Path] = [*COMPILER, *HEADERS, "-D_GNU_SOURCE", "-O2", "-fPIC", "-c"]
    subprocess.run([*build, *runtimes], cwd=work, check=True)
    link_guest(arguments, work)
    subprocess.run([*COMPILER, "-c", "image.s"], cwd=work, check=True)
    ours = [work / "marked_host.o", work / "image.o", PREFIX / "lib/libvirtine.a"]
    # A shared object keeps its VMs, and perhaps a signal handler, until the process ends.
    shared = ["-Wl,-z,nodelete,--exclude-libs,libvirtine.a"] * (("-shared",) in arguments)
    run(*HEADERS, *QUIET, *flatten(arguments), *ours, *shared, "-pthread", "-o", output)


def build(words: list[str], work: Path) -> None:
    everything = split(words)
    names = {argument[0] for argument in everything}
    output = next((argument[1] for argument in reversed(everything) if argument[0] == "-o"), None)
    arguments = [argument for argument in everything if argument[0] != "-o"]
    flags = [flag for flag in arguments if not is_file(flag) and flag[0] not in ("-l", "-L", "-Xlinker")]
    sources = [argument[0] for argument in arguments if is_source(argument)]
    stops_early = names & {"-c", "-S", "-fsyntax-only"}
    if names & {"-E", "-M", "-MM", "-x", "-r"} or not (
        sources if stops_early else any(map(is_file, arguments))
    ):
        run(*HEADERS, *(MARKS[:1] if names & {"-E", "-M", "-MM"} else []), *words)
    elif stops_early:
        if output and len(sources) > 1:
            sys.exit("virtine-cc: -o names one file, and there are several sources")
        for source in sources:
            target = Path(output or Path(source).stem + (".s" if "-S" in names else ".o"))
            compile_source(source, target, target, flags, work)
    else:
        output = output or "a.out"
        for index, argument in enumerate(arguments):
            if is_source(argument):
                compile_source(argument[0], work / f"{index}.o", Path(output), [*flags, ("-c",)], work)
                arguments[index] = (str(work / f"{index}.o"),)
        link([argument for argument in arguments if not argument[0].startswith("-M")], output, work)


def main() -> None:
    try:
        with tempfile.TemporaryDirectory(prefix="virtine-cc.") as work:
            build(sys.argv[1:], Path(work))
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    except (SourceError, OSError) as error:
        sys.exit(f"virtine-cc: {error}")
