"""`make demo`: boots Linux, then clones it from the host and from inside."""

import json
import time

from harness import KERNEL, Home, Vm, backend


def show(command: str) -> None:
    print(f"\n{command}", flush=True)


def clone_from_host(home: Home, source: Vm) -> None:
    command = ["fork", "-n", source.name, "-d", "copy", "--count", "3", "--json"]
    show(f"host$ lkvm {' '.join(command)}")
    for number, report in enumerate(json.loads(home.lkvm(*command).stdout)["clones"], 1):
        clone = Vm(home, report["name"])
        said = clone.sh(f"echo $(cat /note) + {number} = $(($(cat /note) + {number})), uuid $(cat $uuid)")
        clone.sh(f"echo {number} >/note")
        print(f"  {clone.name:10} started in {report['start_us'] / 1000:6.1f} ms: {said}", flush=True)
        clone.stop()
    print(f"  Each clone then overwrote /note. In the source it still holds {source.sh('cat /note')}.")


def clone_from_inside(home: Home, source: Vm) -> None:
    command = 'n=$(fork 3); [ $n = 0 ] || { echo "I am clone $n, uuid $(cat $uuid)"; /bin/done $n; }'
    show(f"guest# {command}")
    known = {vm["name"] for vm in home.list("--run", "--ended")}
    source.sh(command)
    for vm in home.list("--run", "--ended"):
        if vm["name"] not in known:
            known.add(vm["name"])
            clone = Vm(home, vm["name"])
            said, status = clone.expect("(I am .*)\n")[1], clone.wait()
            print(
                f"  {clone.name:10} started in {vm['start_us'] / 1000:6.1f} ms: {said}; exit status {status}"
            )


def main() -> None:
    print(f"Backend: {backend()}")
    with Home() as home:
        show(f"host$ lkvm run --name warm -k build/guest/{KERNEL.name} -i build/guest/base.cpio")
        start = time.perf_counter()
        source = home.boot(name="warm")
        cold = (time.perf_counter() - start) * 1000
        print(f"  {source.sh('uname -sr')} booted cold in {cold:.0f} ms")
        warm_up = "echo 40 >/note; uuid=/proc/sys/kernel/random/uuid"
        show(f"guest# {warm_up}")
        source.sh(warm_up)

        show("host$ lkvm fork -n warm")
        clone = source.fork()
        fork = clone.report["start_us"] / 1000
        print(f"  {clone.name:10} started in {fork:6.1f} ms: /note holds {clone.sh('cat /note')}")
        clone.stop()
        clone_from_host(home, source)
        clone_from_inside(home, source)
        print(f"\nA cold boot took {cold:.0f} ms, and one clone started in {fork:.1f} ms.")


if __name__ == "__main__":
    main()
