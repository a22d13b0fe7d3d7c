"""The figures of the HyperFork paper, by Colavita, Gardner and Wilkening. None is a measurement of ours."""

CREDIT = "HyperFork, by Colavita, Gardner and Wilkening, on a 96-thread m5.metal"

FORK_MS = {128: 4.4, 256: 5.3, 512: 7.4, 1024: 11.3, 1536: 15.4, 2048: 19.2}
BOOT_MS = (552, 598)

# With b = 128 and n = 100
COW_RATIO = 1.28

PILLOW_GUESTS = 64
PILLOW_BENCHMARK_MS = {"never": 2500, "boot": 2433, "interpreter": 2409, "imports": 2401}
PILLOW_CPU_S = {"never": 234.5, "boot": 176.4, "interpreter": 172.0, "imports": 163.7}
