"""Makes thumbnails of pictures that you do not trust: Pillow opens each one in a VM of its own.

python thumbnails.py OUTPUT_FOLDER PICTURE...
"""

import sys
from pathlib import Path

import hyperfork

WARM_UP = """
import io
from PIL import Image

Image.preinit()

def thumbnail(data):
    image, output = Image.open(io.BytesIO(data)), io.BytesIO()
    image.thumbnail((128, 128))
    image.convert("RGB").save(output, "JPEG")
    return output.getvalue()
"""


def shrink(clone: hyperfork.Vm, picture: Path) -> bytes | None:
    try:
        value = clone.python("thumbnail(data)", {"data": picture.read_bytes()}, timeout=120).value
    except hyperfork.Error as error:
        print(f"{picture}: {error}", file=sys.stderr)
        return None
    return value if isinstance(value, bytes) else None


def main(output: Path, *pictures: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    with hyperfork.boot(image="python", network="mode=none") as vm:
        vm.python(WARM_UP)
        thumbnails = vm.template(pool=2).map(shrink, pictures)
    for picture, thumbnail in zip(pictures, thumbnails, strict=True):
        if thumbnail:
            (output / f"{picture.name}.jpg").write_bytes(thumbnail)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
