"""The benchmarks' Pillow job in the guest. It behaves as probe.c does, but its job is a resize."""

import mmap
import sys

from PIL import Image

filler = mmap.mmap(-1, int(sys.argv[1]) << 20, mmap.MAP_PRIVATE)
filler.madvise(mmap.MADV_HUGEPAGE)
filler[:: mmap.PAGESIZE] = b"\1" * (len(filler) // mmap.PAGESIZE)
picture = Image.radial_gradient("L").convert("RGB").resize((640, 400))
print("=0")
for line in sys.stdin:
    # The answer comes back through the resized picture, in a patch of the number's colour.
    picture.paste((*divmod(int(line), 256), 0), (0, 0, 32, 32))
    high, low, _ = picture.resize((320, 200), Image.Resampling.BICUBIC).tobytes()[:3]
    print(f"={(high * 256 + low) ** 2}")
