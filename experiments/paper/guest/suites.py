"""A Pillow workload with the operations of pillow-perf's eleven suites, on images that it draws itself."""

import io
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial

from PIL import Image, ImageFilter, JpegImagePlugin

Size = tuple[int, int]
Outcome = Image.Image | bytes | tuple[Image.Image, ...]
Cases = Iterator[Callable[[], Outcome]]

QUALITY = 85


def draw(size: Size) -> Image.Image:
    """An RGBA picture with smooth parts and edges, the same every time."""
    ramp = Image.linear_gradient("L")
    fractal = Image.effect_mandelbrot(ramp.size, (-2, -1.5, 1, 1.5), 16)
    bands = fractal, ramp, ramp.transpose(Image.Transpose.ROTATE_90), Image.radial_gradient("L")
    return Image.merge("RGBA", bands).resize(size, Image.Resampling.BICUBIC)


def scaled(size: Size, factor: float) -> Size:
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def encode(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, JpegImagePlugin.JpegImageFile.format, quality=QUALITY)
    return file.getvalue()


def decode(data: bytes) -> Image.Image:
    image = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    image.load()
    return image


def checksum(outcome: Outcome, so_far: int) -> int:
    for part in outcome if isinstance(outcome, tuple) else (outcome,):
        so_far = zlib.crc32(part if isinstance(part, bytes) else part.tobytes(), so_far)
    return so_far


class Workload:
    """Each suite is a method that yields its cases. Only calls of the cases are timed."""

    def __init__(self, size: Size) -> None:
        self.size = size
        rgba = draw(size)
        self.images = {mode: rgba.convert(mode) for mode in ("L", "LA", "RGB", "RGBA", "RGBa")}
        self.rgb = self.images["RGB"]
        self.jpeg = encode(self.rgb)
        self.tables = [self._identity(edge, channels) for edge in (4, 16, 36) for channels in (3, 4)]

    @staticmethod
    def _identity(edge: int, channels: int) -> ImageFilter.Color3DLUT:
        """A fourth channel repeats red. Red varies fastest, so whole columns can be filled at once."""
        steps = [step / (edge - 1) for step in range(edge)]
        table = [0.0] * (edge**3 * channels)
        for channel in range(channels):
            stride = edge ** (channel % 3)
            period = [value for step in steps for value in [step] * stride]
            table[channel::channels] = period * (edge**3 // len(period))
        return ImageFilter.Color3DLUT(edge, table, channels, "RGBA" if channels == 4 else "RGB")

    def run(self, suite: str) -> tuple[float, int]:
        """Returns the seconds that the suite's cases took, and a checksum of all that they made."""
        seconds, total = 0.0, 0
        for case in getattr(self, suite)():
            start = time.perf_counter()
            outcome = case()
            seconds += time.perf_counter() - start
            total = checksum(outcome, total)
        return seconds, total

    def load(self) -> Cases:
        yield partial(decode, self.jpeg)
        yield partial(encode, self.rgb)

    def convert(self) -> Cases:
        for source, target in ("RGB", "L"), ("RGBA", "LA"), ("RGBa", "RGBA"), ("RGBA", "RGBa"):
            yield partial(self.images[source].convert, target)

    def composition(self) -> Cases:
        yield partial(Image.alpha_composite, self.images["RGBA"].copy(), self.images["RGBA"])

    def rotate_right(self) -> Cases:
        for method in Image.Transpose:
            yield partial(self.rgb.transpose, method)

    def scale(self) -> Cases:
        for factor in 0.01, 0.125, 0.8, 2.14:
            for method in Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS:
                yield partial(self.rgb.resize, scaled(self.size, factor), method)

    def blur(self) -> Cases:
        for radius in 1, 10, 30:
            yield partial(self.rgb.filter, ImageFilter.GaussianBlur(radius))

    def filter(self) -> Cases:
        for kernel in ImageFilter.SMOOTH, ImageFilter.SHARPEN, ImageFilter.SMOOTH_MORE:
            yield partial(self.rgb.filter, kernel)

    def lut(self) -> Cases:
        for table in self.tables:
            yield partial(self.rgb.filter, table)

    def allocate(self) -> Cases:
        for mode in "L", "LA", "RGB", "RGBA":
            image = self.images[mode]
            yield partial(Image.new, mode, self.size)
            yield partial(Image.frombytes, mode, self.size, image.tobytes())
            yield image.tobytes
            if mode != "L":
                yield image.split
                yield partial(Image.merge, mode, image.split())
        yield partial(self.rgb.getchannel, "R")
        yield partial(self.images["RGBA"].getchannel, "A")

    def crop(self) -> Cases:
        for factor in 0.9, 1.1:
            width, height = scaled(self.size, factor)
            left, top = (self.size[0] - width) // 2, (self.size[1] - height) // 2
            yield partial(self.rgb.crop, (left, top, left + width, top + height))

    def _cycle(self, steps: int) -> bytes:
        image = decode(self.jpeg)
        if steps >= 1:
            image = image.transpose(Image.Transpose.ROTATE_270)
        if steps >= 2:
            image = image.resize(scaled(image.size, 0.4), Image.Resampling.BICUBIC)
        if steps >= 3:
            image = image.filter(ImageFilter.GaussianBlur(4))
        return encode(image)

    def full_cycle(self) -> Cases:
        for steps in range(4):
            yield partial(self._cycle, steps)
