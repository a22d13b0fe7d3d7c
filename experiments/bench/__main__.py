import argparse
import dataclasses
import json

from harness import ARM64, backend

from . import (
    cluster,
    confine,
    copy,
    crowds,
    devices,
    disk,
    kernels,
    live,
    net,
    reset,
    saved,
    sdk,
    sdk_calls,
    serve,
    stalls,
    templates,
    virtines,
    wali,
)
from .measure import OUTPUT
from .table import markdown

USUAL = {
    "live": live.run,
    "templates": templates.run,
    "freezing": templates.run_freezing,
    "qemu": templates.run_against_qemu,
    "pillow": templates.run_pillow,
    "pauses": crowds.run_pauses,
    "crowd": crowds.run_crowd,
    "devices": devices.run,
    "disk": disk.run,
    "net": net.run,
    "reset": reset.run,
    "serve": serve.run,
    "restore": saved.run_restore,
    "migrate": saved.run_migrate,
    "confine": confine.run,
    "sdk-live": sdk.run_live,
    "sdk-template": sdk.run_template,
    "sdk-smp": sdk.run_two_cpus,
    "sdk-call": sdk_calls.run_calls,
    "sdk-map": sdk_calls.run_map,
    "pool-pauses": crowds.run_pool_pauses,
    "copy": copy.run,
    "kernels": kernels.run,
    "virtines": virtines.run,
    "wali": wali.run,
    "ray": cluster.run,
}
ALL = {**USUAL, "backings": crowds.run_other_backings, "stalls": stalls.run}
if ARM64:
    # Most of the others compare with programs or releases that only x86 has.
    ALL = USUAL = {"live": live.run, "pool": templates.run_pool}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description="Speed figures against their targets.")
    parser.add_argument(
        "--only", nargs="+", choices=ALL, default=USUAL, help="default: all but backings and stalls"
    )
    parser.add_argument("--runs", type=int, default=21, metavar="N", help="samples for each figure")
    arguments = parser.parse_args()
    if not 1 <= arguments.runs <= 1000:
        parser.error("--runs takes a number from 1 to 1000")
    rows = []
    for name in arguments.only:
        rows += list(ALL[name](arguments.runs))
        results = {"backend": backend(), "rows": [dataclasses.asdict(row) for row in rows]}
        (OUTPUT / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    print(f"\nBackend: {backend()}\n\n{markdown(rows)}\n\nAlso in {OUTPUT / 'results.json'}")


main()
