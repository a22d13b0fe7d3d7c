"""The one function that you write. Whatever it changes is gone by the next request."""

import random

visitors: list[str] = []


def handle(method: str, path: str, body: bytes) -> object:
    """Returns the response, which is sent as JSON."""
    visitors.append(path)
    return {"method": method, "visitors": visitors, "size": len(body), "random": random.random()}
