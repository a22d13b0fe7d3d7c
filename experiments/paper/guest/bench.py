"""python3 -m paper.guest.bench WORKLOAD WIDTH HEIGHT FORK_POINT CLONES

Imports the workload, forking on the way if asked. It then takes one step for each line of input, so that the
host can read its own counters between steps: first the set-up, and then passes over the suites.
"""

import sys

SUITES = (
    "load",
    "convert",
    "composition",
    "rotate_right",
    "scale",
    "blur",
    "filter",
    "lut",
    "allocate",
    "crop",
    "full_cycle",
)


def say(line: str) -> None:
    print(line, flush=True)


def fork(clones: int) -> None:
    """Returns only in the clones. The source idles until the host stops it."""
    import hyperfork_guest

    if hyperfork_guest.fork(clones) == 0:
        say("@forked")
        sys.stdin.read()
        sys.exit()


def main(name: str, width: str, height: str, fork_point: str, clones: str) -> None:
    if fork_point == "interpreter":
        fork(int(clones))
    say("@interpreter")
    module = __import__(f"paper.guest.{name}", fromlist=["Workload"])
    if fork_point == "imports":
        fork(int(clones))
    say("@imports")
    sys.stdin.readline()
    workload = module.Workload((int(width), int(height)))
    say("@setup")
    while sys.stdin.readline():
        results = [workload.run(suite) for suite in SUITES]
        words = [
            f"{seconds * 1e6:.0f}:{'' if total is None else f'{total:08x}'}" for seconds, total in results
        ]
        say(f"@pass {' '.join(words)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
