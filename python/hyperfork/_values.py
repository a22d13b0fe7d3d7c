"""Python data as JSON, in which every object is one tag and its content. Runs in the guest too.

Loading builds only plain data, whoever wrote the text.
"""

from __future__ import annotations

import binascii
import json
import sys
import time
from collections.abc import Callable

TYPE_CHECKING = False  # the guest is spared importing `typing`
if TYPE_CHECKING:
    from typing import Any

MAX_SIZE = 32 << 20
MAX_DEPTH = 100
MAX_REPR = 1000
KEYS_AT_ONCE = 32


class Opaque:
    """Stands for an object that is not plain data, and stayed in the guest. `text` is its repr."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return f"Opaque({self.text!r})"


class Overflow(Exception):
    """The data is too large or too deep."""


class Collisions(Exception):
    """The keys of the dicts take too long to insert."""


def _is_key(key: object) -> bool:
    """Wider numbers and tuples can be chosen to share a hash, which makes building a dict quadratic."""
    return key is None or isinstance(key, (str, bytes)) or (isinstance(key, int) and key.bit_length() <= 64)


class _Encoder:
    def __init__(self, other: Callable[[object], object]) -> None:
        self.other = other
        self.room = MAX_SIZE

    def spend(self, size: int) -> None:
        """Counts less than the text will take, but stops what would never fit before it fills the memory."""
        self.room -= size
        if self.room < 0:
            raise Overflow

    def encode(self, value: Any, depth: int) -> object:
        if depth > MAX_DEPTH:
            raise Overflow
        self.spend(1)
        if value is None or isinstance(value, float):
            return value
        if isinstance(value, int):
            return value if value.bit_length() <= 64 else {"int": hex(value)}
        if isinstance(value, str):
            self.spend(len(value))
            return value
        if isinstance(value, (bytes, bytearray, memoryview)):
            self.spend(len(value))
            return {"bytes": binascii.b2a_base64(bytes(value), newline=False).decode()}
        if isinstance(value, (list, tuple, set, frozenset)):
            items = [self.encode(item, depth + 1) for item in value]
            return {"tuple": items} if isinstance(value, tuple) else items
        if isinstance(value, dict):
            pairs = [(self.plain(key), item) for key, item in value.items()]
            if all(_is_key(key) for key, _ in pairs):
                return {"dict": [[self.encode(part, depth + 1) for part in pair] for pair in pairs]}
        plain = self.plain(value)
        return self.other(value) if type(plain) is type(value) else self.encode(plain, depth)

    def plain(self, value: Any) -> object:
        numpy = sys.modules.get("numpy")
        if not numpy or not isinstance(value, (numpy.ndarray, numpy.generic)):
            return value
        if 2 * value.size > self.room:
            raise Overflow
        return value.tolist()


def describe(value: object) -> object:
    return {"opaque": repr(value)[:MAX_REPR]}


def refuse(value: object) -> object:
    raise TypeError(
        f"this {type(value).__name__} cannot go to a guest; use numbers, str, bytes, lists, tuples, "
        "and dicts whose keys are str, bytes or int"
    )


def dumps(value: object, other: Callable[[object], object]) -> bytes:
    """`other` is `describe` or `refuse`, for what is not plain data."""
    text = _to_json(_Encoder(other).encode(value, 0))
    if len(text) > MAX_SIZE:
        raise Overflow
    return text.encode()


class _Decoder:
    def __init__(self, patience: float) -> None:
        self.patience = patience

    def build_dict(self, pairs: list[Any]) -> dict[object, object]:
        """Even keys with different hashes can be chosen to probe the same slots.

        No step is long: growing the table takes no more probes than filling it has taken.
        """
        built = dict(pairs[:KEYS_AT_ONCE])
        if len(pairs) > KEYS_AT_ONCE:
            end = time.thread_time() + self.patience
            for start in range(KEYS_AT_ONCE, len(pairs), KEYS_AT_ONCE):
                built.update(pairs[start : start + KEYS_AT_ONCE])
                self.patience = end - time.thread_time()
                if self.patience < 0:
                    raise Collisions
        return built

    def untag(self, tagged: dict[str, Any]) -> object:
        ((tag, content),) = tagged.items()
        if tag == "tuple" and isinstance(content, list):
            return tuple(content)
        if tag == "dict" and isinstance(content, list) and all(_is_key(key) for key, _ in content):
            return self.build_dict(content)
        if tag == "bytes":
            return binascii.a2b_base64(content)
        if tag == "int":
            return int(content, 16)
        if tag == "opaque" and isinstance(content, str):
            return Opaque(content)
        raise ValueError("an unknown tag")


def loads(text: bytes, patience: float = float("inf")) -> Any:
    """Raises ValueError for anything that `dumps` would not write.

    Raises Collisions once filling its dicts has taken `patience` seconds of CPU time in all.
    """
    try:
        return json.JSONDecoder(object_hook=_Decoder(patience).untag).decode(text.decode())
    except (TypeError, RecursionError) as error:
        raise ValueError("malformed data") from error


_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
