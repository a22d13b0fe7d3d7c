"""Searches for a short tour: each round forks the best VM so far, and the branches try their luck at once.

Nothing is saved or undone. The state of the search is the VM, and a bad branch is simply stopped.
"""

import asyncio

from hyperfork import aio

ROUNDS, BRANCHES = 3, 3

WARM_UP = """
import math, random

tour = [(random.random(), random.random()) for _ in range(30)]

def length():
    return sum(map(math.dist, tour, tour[1:] + tour[:1]))

def improve(tries):
    for _ in range(tries):
        i, j = sorted(random.sample(range(len(tour) + 1), 2))
        before = length()
        tour[i:j] = reversed(tour[i:j])
        if length() > before:
            tour[i:j] = reversed(tour[i:j])
    return length()

length()
"""


async def main() -> None:
    async with aio.boot(image="python", network="mode=none") as best:
        print(f"start: {(await best.python(WARM_UP)).value:.6f}")
        for number in range(1, ROUNDS + 1):
            branches = await best.fork(BRANCHES)
            results = await asyncio.gather(*(branch.python("improve(50)") for branch in branches))
            lengths = [result.value for result in results]
            print(f"round {number}:", *(f"{length:.6f}" for length in lengths))
            winner = branches[lengths.index(min(lengths))]
            await asyncio.gather(*(vm.stop() for vm in (best, *branches) if vm is not winner))
            best = winner
        print(f"best: {(await best.python('length()')).value:.6f}")


if __name__ == "__main__":
    asyncio.run(main())
