import argparse
import dataclasses
import json

from harness import backend

from . import live, stalls
from .measure import OUTPUT
from .table import markdown

BENCHMARKS = {"live": live.run, "stalls": stalls.run}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description="Speed figures against their targets.")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=["live"])
    parser.add_argument(
        "--runs", type=int, choices=range(1, 1001), default=41, metavar="N", help="samples a figure"
    )
    arguments = parser.parse_args()
    rows = [row for name in arguments.only for row in BENCHMARKS[name](arguments.runs)]
    results = {"backend": backend(), "rows": [dataclasses.asdict(row) for row in rows]}
    (OUTPUT / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    print(f"\nBackend: {backend()}\n\n{markdown(rows)}\n\nAlso in {OUTPUT / 'results.json'}")


main()
