"""Rewrites preprocessed C, so that one object file serves both the host and the guest.

A marked function's body gets another name. Its own name goes to a stub, which crosses into the VM, or calls
the body if it is there already. An entry tells the guest how to call the body; see marked.h.
"""

import hashlib
from collections.abc import Iterator

from .definitions import MARK, SIZE_MARK, Definition, Node, Parameter, find, nest, position, spell

POINTER_CLASS = 5  # of __builtin_classify_type
Edit = tuple[int, int, str]


def body_name(definition: Definition) -> str:
    return f"virtine__body_{definition.name.text}"


def body_call(definition: Definition) -> str:
    return f"{body_name(definition)}({', '.join(parameter.name for parameter in definition.parameters)})"


def no_pointer(expression: str, what: str) -> str:
    return (
        f"_Static_assert(__builtin_classify_type({expression}) != {POINTER_CLASS}, "
        f'"{what} is a pointer with no size, which cannot cross to or from the VM");'
    )


def part(parameter: Parameter) -> str:
    name = parameter.name
    if parameter.count is None:
        return f"{{ &{name}, 1, sizeof({name}), 0 }}"
    is_const = f"__builtin_types_compatible_p(__typeof__({name}), const __typeof__(*{name}) *)"
    return f"{{ {name}, (unsigned long)({parameter.count}), sizeof(*{name}), !{is_const} }}"


def stub(definition: Definition, identifier: str) -> Iterator[str]:
    name, parameters, call = definition.name.text, definition.parameters, body_call(definition)
    parts = [part(parameter) for parameter in parameters]
    yield spell([node for node in definition.head if node.text != MARK])
    yield f"{name}({', '.join(parameter.declaration for parameter in parameters) or 'void'}) {{"
    yield from (no_pointer(value.name, value.name) for value in parameters if value.count is None)
    yield from (no_pointer(buffer.item, f"an item of {buffer.name}") for buffer in parameters if buffer.item)
    yield f"if (virtine__is_guest) return {call};"
    if definition.returns:
        yield no_pointer(call, f"what {name} returns")
        yield f"union {{ char bytes[sizeof({call})]; __typeof__({call}) value; }}"
        yield "virtine__result = { { 0 } };"
        parts.append("{ &virtine__result, 1, sizeof(virtine__result), 1 }")
    yield f"const struct virtine__part virtine__parts[] = {{ {', '.join([*parts, '{ 0 }'])} }};"
    yield f'virtine__cross("{name}", {identifier}, virtine__parts, {len(parts)});'
    yield "return virtine__result.value; }" if definition.returns else "}"


def entry(definition: Definition, identifier: str) -> Iterator[str]:
    name, parameters = definition.name.text, definition.parameters
    yield f"static void virtine__call_{name}(void **virtine__parts) {{"
    for index, parameter in enumerate(parameters):
        if parameter.count is None:
            yield f"{parameter.declaration} = *(__typeof__({parameter.name}) *)virtine__parts[{index}];"
        else:
            yield f"void *{parameter.name} = virtine__parts[{index}];"
    if definition.returns:
        yield f"__auto_type virtine__result = {body_call(definition)};"
        yield f"__builtin_memcpy(virtine__parts[{len(parameters)}],"
        yield "&virtine__result, sizeof(virtine__result));"
    else:
        yield f"{body_call(definition)};"
    yield "}"
    yield '__attribute__((used, retain, section("virtine_entries")))'
    yield f"static const struct virtine__entry virtine__entry_{name} ="
    yield f"{{ {identifier}, virtine__call_{name} }};"


def edit_body(definition: Definition, nodes: list[Node]) -> Iterator[Edit]:
    """Recursion stays in the body, where it costs what it does in any function."""
    words = ["", *(node.text for node in nodes), ""]
    for before, node, after in zip(words, nodes, words[2:], strict=False):
        if node.text == definition.name.text and after == "(" and before not in (".", "->"):
            yield node.start, node.end, body_name(definition)
        elif node.text in ("__func__", "__FUNCTION__", "__PRETTY_FUNCTION__"):
            yield node.start, node.end, f'"{definition.name.text}"'
        yield from edit_body(definition, node.inside)


def edits(source: str, definition: Definition) -> Iterator[Edit]:
    digest = hashlib.sha256(f"{definition.name.start}{source}".encode(errors="surrogateescape")).hexdigest()
    identifier = f"0x{digest[:16]}UL"
    yield definition.head[0].start, definition.head[0].start, "static "
    yield from (
        (node.start, node.end, "") for node in definition.head if node.text in (MARK, "static", "extern")
    )
    yield definition.name.start, definition.name.end, body_name(definition)
    yield from edit_body(definition, definition.body.inside)
    # The flag 3 makes it a system header's code, which is spared the user's warnings.
    file, line = position(source, definition.body.end)
    generated = " ".join([*stub(definition, identifier), *entry(definition, identifier)])
    first_line = position(source, definition.name.start)[1]
    yield (
        definition.body.end,
        definition.body.end,
        f"\n# {first_line} {file} 3\n{generated}\n# {line} {file}\n",
    )


def drop_sizes(source: str, nodes: list[Node]) -> Iterator[Edit]:
    """A prototype may have them too."""
    for node, after in zip(nodes, [*nodes[1:], None], strict=False):
        if node.text == SIZE_MARK and after:
            yield node.start, after.end, "\n" * source.count("\n", node.start, after.end)
        elif node.text == "(":
            yield from drop_sizes(source, node.inside)


def rewrite(source: str) -> str:
    nodes = nest(source)
    changes = [edit for definition in find(source, nodes) for edit in edits(source, definition)]
    pieces, done = [], 0
    for start, end, text in sorted([*changes, *drop_sizes(source, nodes)], key=lambda edit: edit[:2]):
        pieces += [source[done:start], text]
        done = end
    return "".join([*pieces, source[done:]])
