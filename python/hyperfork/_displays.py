"""IPython's display protocol, without IPython. It runs in the guest, under Python 3.9 or later.

Each display goes to the caller as one record of a JSON text sequence (RFC 7464), in which a record that an
interrupt has cut short does not spoil the next.
"""

from __future__ import annotations

import _thread
import binascii
import builtins
import errno
import fcntl
import io
import os
import sys
import traceback
from collections.abc import Callable, Container, Sequence

from hyperfork import _frames as wire
from hyperfork import _relay as relay
from hyperfork import _values as values

TYPE_CHECKING = False  # the guest is spared importing `typing`
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/pdf": "_repr_pdf_",
    "application/json": "_repr_json_",
    "application/javascript": "_repr_javascript_",
}
BINARY = {"image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"}
PLAIN = {type(None), bool, int, float, str, bytes, tuple, list, dict, set}


def report() -> None:
    """As in a notebook, a form that fails is reported and left out."""
    kind, error, frames = sys.exc_info()
    traceback.print_exception(kind, error, frames and frames.tb_next)


def method_of(thing: object, name: str) -> Any:
    """A mock or a proxy would claim to have any, or act on the question, so its class is asked first."""
    try:
        return method if hasattr(type(thing), name) and callable(method := getattr(thing, name)) else None
    except Exception:
        return None


def ask(thing: object, name: str, **arguments: object) -> Any:
    """Leaves out the metadata that may come with the answer."""
    try:
        answer = (method := method_of(thing, name)) and method(**arguments)
    except NotImplementedError:
        return None
    except Exception:
        report()
        return None
    return answer[0] if isinstance(answer, tuple) and len(answer) == 2 else answer


def figure_of(thing: object) -> Any:
    """matplotlib's figure that a value is or belongs to. `plot` gives a list, and seaborn a wrapper."""
    if not (artist := sys.modules.get("matplotlib.artist")):
        return None
    first = thing[0] if type(thing) is list and thing else thing
    is_drawn = isinstance(first, artist.Artist) or hasattr(type(first), "savefig")
    return getattr(first, "figure", None) if is_drawn else None


def rich_forms(thing: object) -> dict[str, object]:
    bundle = ask(thing, "_repr_mimebundle_", include=None, exclude=None)
    forms = dict(bundle) if isinstance(bundle, dict) else {}
    for mime, name in METHODS.items():
        if mime not in forms and (data := ask(thing, name)) is not None and data is not NotImplemented:
            forms[mime] = data
    if hasattr(figure := figure_of(thing), "savefig") and "image/png" not in forms:
        figure.savefig(picture := io.BytesIO(), format="png", bbox_inches="tight")
        forms["image/png"] = picture.getvalue()
    return forms


def display_itself(thing: object) -> bool:
    """The last resort, unlike in IPython, since such a method often only prints if it finds no notebook."""
    if method := method_of(thing, "_ipython_display_"):
        method()
    return bool(method)


class AfterImport:
    """Calls a function with a module once that is imported, so that nothing is imported for our sake."""

    def __init__(self, hooks: dict[str, Callable[[Any], None]]) -> None:
        self.hooks = hooks

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.hooks:
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        specs = (finder.find_spec(name, path, target) for finder in others)
        if not (spec := next(filter(None, specs), None)) or not spec.loader:
            return None
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                self.hooks[name](module)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


class Displays:
    def __init__(self, pipe: int) -> None:
        self.pipe = pipe
        self.room = wire.MAX_DISPLAYS  # in this call
        self.renew_lock()
        os.register_at_fork(after_in_child=self.renew_lock)
        vars(builtins)["display"] = self.display

        def show_figure(figure: object, *_: object, **__: object) -> None:
            self.display(figure)

        hooks: dict[str, Callable[[Any], None]] = {
            # With no screen, pyplot settles on this backend, and takes `show` from it.
            "matplotlib.backends.backend_agg": lambda module: setattr(module, "show", self.show_figures),
            "matplotlib.figure": lambda module: setattr(module.Figure, "show", show_figure),
            "IPython.core.display_functions": lambda module: setattr(module, "display", self.display),
        }
        sys.meta_path.insert(0, AfterImport(hooks))

    def renew_lock(self) -> None:
        self.lock = _thread.allocate_lock()

    def send(self, forms: dict[str, Any]) -> None:
        bundle = {
            str(mime): binascii.a2b_base64(data) if mime in BINARY and isinstance(data, str) else data
            for mime, data in forms.items()
        }
        try:
            record = wire.RECORD_START + values.dumps(bundle, values.describe) + wire.RECORD_END
        except values.Overflow:
            record = None
        if record is None or len(record) > self.room:
            raise OSError(errno.EFBIG, f"a call may display {wire.MAX_DISPLAYS >> 20} MiB; use a file")
        with self.lock:
            self.room -= len(record)
            # The interpreter's forks write to this pipe too.
            fcntl.lockf(self.pipe, fcntl.LOCK_EX)
            try:
                relay.write(self.pipe, record)
            finally:
                fcntl.lockf(self.pipe, fcntl.LOCK_UN)

    def display(
        self,
        *things: Any,
        raw: bool = False,
        include: Container[str] | None = None,
        exclude: Container[str] | None = None,
        **_: object,
    ) -> None:
        """Adds each object to the call's displays. With `raw`, each is a dict from MIME type to data.

        IPython's other arguments are about a notebook's screen, and change nothing here.
        """
        for thing in things:
            forms = thing if raw else rich_forms(thing)
            if not raw:
                if not forms and display_itself(thing):
                    continue
                forms = {"text/plain": repr(thing), **forms}
            wanted = (
                mime for mime in forms if (not include or mime in include) and mime not in (exclude or ())
            )
            self.send({mime: forms[mime] for mime in wanted})

    def show_figures(self, *_: object, **__: object) -> None:
        pyplot = sys.modules["matplotlib.pyplot"]
        try:
            for number in pyplot.get_fignums():
                self.display(pyplot.figure(number))
        finally:
            pyplot.close("all")

    def show_value(self, value: object) -> None:
        """A call's value is displayed only if it has more to show than its repr."""
        if type(value) in PLAIN and not figure_of(value):
            return
        try:
            if forms := rich_forms(value):
                self.send({"text/plain": repr(value), **forms})
            else:
                display_itself(value)
        except Exception:
            report()
