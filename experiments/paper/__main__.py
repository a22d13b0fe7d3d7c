"""python -m paper prepare|measure|report FOLDER. Only `measure` needs KVM, and paper.mk runs all three."""

import argparse
import sys
from pathlib import Path

from paper import prepare
from paper.plan import UsageError


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m paper", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name in "prepare", "measure", "report":
        commands.add_parser(name).add_argument("folder", type=Path)
    prepare.add_options(commands.choices["prepare"])
    options = parser.parse_args(argv)
    # Imports are slow in the lab, so each step loads only its own.
    try:
        if options.command == "prepare":
            prepare.prepare(options.folder, options)
        elif options.command == "measure":
            from paper.measure import measure

            return 0 if measure(options.folder) else 1
        else:
            from paper.report import report

            report(options.folder)
    except (UsageError, OSError) as error:
        print(f"experiments: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
