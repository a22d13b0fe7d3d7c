"""Finds the marked functions in preprocessed C. It reads their shape, and leaves types to the compiler."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

MARK = "__virtine_function__"
SIZE_MARK = "__virtine_size__"
# A directive, which matches no group; or a string, a character, a word or number, or punctuation.
TOKEN = re.compile(
    r"""^[ \t]*\#.*|((?:u8|[uUL])?(?:"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')|\.?\d(?:[eEpP][+-]|[\w.])*"""
    r"""|(?:[\w$]|\\[uU])+|\.\.\.|->|<<|>>|&&|\|\||[<>=!]=|\S)""",
    re.MULTILINE,
)
LINE_MARKER = re.compile(r'^# (\d+) ("(?:\\.|[^"\\])*")', re.MULTILINE)
# Words whose brackets are not a function's.
OPERATORS = {
    "__attribute__",
    "__attribute",
    "__typeof__",
    "__typeof",
    "typeof",
    "_Alignas",
    "_Atomic",
    "_BitInt",
}
QUALIFIERS = {"static", "const", "volatile", "restrict", "__restrict", "__restrict__"}
CLOSERS = {"(": ")", "[": "]", "{": "}"}


class SourceError(Exception):
    pass


@dataclass
class Node:
    """A token; or an opening bracket, with all up to its closing one."""

    text: str
    start: int
    end: int
    inside: list["Node"]

    def __str__(self) -> str:
        return f"{self.text}{spell(self.inside)}{CLOSERS[self.text]}" if self.text in CLOSERS else self.text


@dataclass
class Parameter:
    name: str
    declaration: str
    count: str | None = None  # of a buffer's items, as an expression; None for a value
    item: str | None = None  # an expression for its first item, unless that is void


@dataclass
class Definition:
    head: list[Node]  # all before the name
    name: Node
    parameter_list: Node
    body: Node
    parameters: list[Parameter]

    @property
    def returns(self) -> bool:
        return all(node.text != "void" for node in self.head)


def spell(nodes: list[Node]) -> str:
    return " ".join(map(str, nodes))


def position(source: str, offset: int) -> tuple[str, int]:
    """The quoted name of the user's file, and the line in it."""
    marker = list(LINE_MARKER.finditer(source, 0, offset))[-1]
    return marker[2], int(marker[1]) + source.count("\n", marker.end(), offset) - 1


def nest(source: str) -> list[Node]:
    """Brackets that do not pair are left for the compiler to object to."""
    stack = [Node("", 0, len(source), [])]
    for match in TOKEN.finditer(source):
        if not match[1]:
            continue
        if match[1] == CLOSERS.get(stack[-1].text):
            stack.pop().end = match.end()
            continue
        node = Node(match[1], match.start(), match.end(), [])
        stack[-1].inside.append(node)
        if node.text in CLOSERS:
            stack.append(node)
    return stack[0].inside


def without_operators(nodes: list[Node]) -> list[Node]:
    skipped = {
        index + step
        for index, node in enumerate(nodes[:-1])
        if node.text in {*OPERATORS, SIZE_MARK} and nodes[index + 1].text == "("
        for step in (0, 1)
    }
    return [node for index, node in enumerate(nodes) if index not in skipped]


def read_parameter(nodes: list[Node]) -> Parameter:
    count, nodes = None, [node for node in nodes if node.text != "register"]
    words = [node.text for node in nodes]
    if SIZE_MARK in words[:-1]:
        at = words.index(SIZE_MARK)
        count, nodes = str(nodes[at + 1]), nodes[:at] + nodes[at + 2 :]
    plain = without_operators(nodes)
    words = [node.text for node in plain]
    declarator = words[: words.index("[")] if "[" in words else words
    if "(" in words or "..." in words or not declarator or not declarator[-1].isidentifier():
        raise SourceError(f"the parameter '{spell(nodes)}' cannot cross; pass named values and buffers")
    name, indirections = declarator[-1], words.count("*") + ("[" in words)
    if indirections > 1:
        raise SourceError(f"'{name}' holds pointers, which mean nothing in the VM")
    if not indirections and count is None:
        return Parameter(name, spell(nodes))
    if count is None and "[" in words:
        count = spell([node for node in plain[words.index("[")].inside if node.text not in QUALIFIERS])
    elif count is None and sorted(words[: words.index("*")]) == ["char", "const"]:
        count = f"{name} ? __builtin_strlen({name}) + 1 : 0"
    if not count:
        raise SourceError(
            f"'{name}' has no size; declare it as {name}[COUNT], or put VIRTINE_SIZE(COUNT) before it"
        )
    item = None if "void" in words else "*" * max(words.count("["), 1) + name
    return Parameter(name, spell(nodes), count, item)


def read_parameters(nodes: list[Node]) -> list[Parameter]:
    if spell(nodes) in ("", "void"):
        return []
    commas = [index for index, node in enumerate(nodes) if node.text == ","]
    bounds = zip([-1, *commas], [*commas, len(nodes)], strict=True)
    return [read_parameter(nodes[before + 1 : after]) for before, after in bounds]


def read_definition(nodes: list[Node]) -> Definition:
    plain = without_operators(nodes)
    if [node.text for node in plain[-2:]] != ["(", "{"] or not plain[-3].text.isidentifier():
        raise SourceError("VIRTINE belongs on a function's definition, and on nothing else")
    name, parameter_list, body = plain[-3:]
    if any(node.text == "*" for node in plain):
        raise SourceError(f"{name.text} returns a pointer, which means nothing outside the VM")
    return Definition(
        nodes[: nodes.index(name)], name, parameter_list, body, read_parameters(parameter_list.inside)
    )


def find(source: str, nodes: list[Node]) -> Iterator[Definition]:
    declaration: list[Node] = []
    for node in nodes:
        declaration.append(node)
        if node.text not in (";", "{"):
            continue
        if mark := next((node for node in declaration if node.text == MARK), None):
            try:
                yield read_definition(declaration)
            except SourceError as error:
                file, line = position(source, mark.start)
                raise SourceError(f"{file[1:-1]}:{line}: {error}") from None
        declaration = []
