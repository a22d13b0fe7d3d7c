"""Warms one guest, and then sums an array's slices in its clones on a Ray cluster.

    python examples/cluster.py [ADDRESS]

ADDRESS is the cluster's, as `ray.init` takes it, or else $RAY_ADDRESS. With neither, this starts two nodes on
this host. It needs `hyperfork[ray]`.
"""

import collections
import os
import platform
import sys

from local_nodes import local_nodes

import hyperfork

SLICES = 12
# On x86 this lets nodes of different ages run the guest.
CPU_MODEL = "x86-64-v3" if platform.machine() == "x86_64" else "host"


def main(address: str) -> None:
    import ray  # only now, since local nodes have settings that Ray reads on import

    def sum_slice(clone: hyperfork.Vm, index: int) -> tuple[int, str]:
        """This runs on the clone's node."""
        total = clone.python(f"int(data[{index}::{SLICES}].sum())").value
        return total, ray.get_runtime_context().get_node_id()

    with ray.init(address), hyperfork.boot(image="python", cpu_model=CPU_MODEL) as vm:
        vm.python("import numpy as np; data = np.arange(10**6)")
        with hyperfork.ray.spread(vm, pool=1) as cluster:
            sums, places = zip(*cluster.map(sum_slice, range(SLICES)), strict=True)
            print(f"total: {sum(sums)}")
            done = collections.Counter(places)
            for node in cluster.nodes():
                print(f"node {node['id'][:8]}: sent {node['sent'] >> 20} MiB, did {done[node['id']]} slices")

            with cluster.fork() as clone:
                clone.python("print('largest:', data.max())", on_stdout=lambda text: print(text, end=""))


if __name__ == "__main__":
    if given := sys.argv[1] if sys.argv[1:] else os.environ.get("RAY_ADDRESS"):
        main(given)
    else:
        with local_nodes() as nodes:
            nodes.add(cpus=1)
            nodes.add(cpus=1)
            main(nodes.address)
