"""How the SDK cuts a saved VM into pieces for another host, and caches it there."""

import os
import random

import pytest
from saved_format import PAGE

from hyperfork import _saved


@pytest.mark.parametrize("seed", range(20))
def test_pieces_are_bounded_and_hold_just_the_pages_that_are_not_zero(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(_saved, "PIECE_SIZE", 4 * PAGE)
    dice = random.Random(seed)
    pages = dice.choices([None, bytes(PAGE), bytes(PAGE - 1) + b"\1", dice.randbytes(PAGE)], k=seed * 3)
    with open(tmp_path / "file", "w+b", buffering=0) as file, open(tmp_path / "copy", "wb") as copy:
        for number, page in enumerate(pages):
            os.pwrite(file.fileno(), page or b"", number * PAGE)
        for one in (file, copy):
            one.truncate(len(pages) * PAGE)
        pieces = list(_saved.pieces(file))
        for piece in pieces:
            _saved.write_piece(copy, piece)
    assert (tmp_path / "copy").read_bytes() == (tmp_path / "file").read_bytes()
    assert sum(map(_saved.size_of, pieces)) == PAGE * sum(any(page or b"") for page in pages)
    assert all(_saved.size_of(piece) <= 4 * PAGE for piece in pieces)


def test_the_cache_keeps_the_guests_that_were_used_last(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = tmp_path / "hyperfork/guests"
    for age, digit in enumerate("abcdaef"):
        cached = _saved.CacheEntry(digit * 64)
        cached.acquire()
        if not cached.use():
            cached.begin(PAGE)
            cached.finish()
            os.utime(cached.path, (age, age))
        cached.release()
        if digit == "b":
            (folder / f"{'9' * 64}.draft").touch()
    assert sorted(file.name[0] for file in folder.iterdir()) == [*"adef", "l"]
    assert cached.path.stat().st_mode & 0o777 == 0o600
