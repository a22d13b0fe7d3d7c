#include "rewrite.h"

#include <stdlib.h>
#include <string.h>

#include "code.h"
#include "fail.h"

enum {
	CUSTOM,
	TYPES,
	IMPORTS,
	FUNCTIONS,
	TABLES,
	MEMORIES,
	GLOBALS,
	EXPORTS,
	START,
	ELEMENTS,
	CODE,
	DATA,
	DATA_COUNT,
	TAGS,
	SECTIONS
};
enum { KIND_FUNCTION, KIND_TABLE, KIND_MEMORY, KIND_GLOBAL };
enum { HEADER_SIZE = 8, HAS_MAXIMUM = 1, IS_SHARED = 2, MAX_PAGES = 65536, MUTABLE = 1 };

/* Nearly every section is a count and a list. START and DATA_COUNT are a number alone. */
struct section {
	bool present;
	uint64_t count;
	struct bytes items;
};

struct name {
	const char *text;
	int size;
};

const struct hook_type hook_types[HOOK_COUNT] = {
	[HOOK_DELIVER] = { "", "" },      [HOOK_DELIVER_IN_LEAF] = { "", "" },
	[HOOK_SETJMP] = { "iilil", "i" }, [HOOK_CATCH] = { "l", "l" },
	[HOOK_GROW] = { "i", "i" },       [HOOK_NOTIFY] = { "iii", "i" },
	[HOOK_WAIT32] = { "iili", "i" },  [HOOK_WAIT64] = { "illi", "i" },
};

static struct name read_name(const uint8_t **at)
{
	struct name name = { .size = read_unsigned(at) };

	name.text = (const char *)*at;
	*at += name.size;
	return name;
}

static bool is(struct name name, const char *text)
{
	return (size_t)name.size == strlen(text) && memcmp(name.text, text, name.size) == 0;
}

static void put_name(struct bytes *out, const char *text)
{
	put_sized(out, text, strlen(text));
}

/* Counts an item that the caller then writes. */
static struct bytes *add(struct section *section)
{
	section->present = true;
	section->count++;
	return &section->items;
}

/* Of the custom sections only the names stay. The others point into code that moves. */
static void split(const uint8_t *at, const uint8_t *end, struct section *sections, struct bytes *names)
{
	while (at < end) {
		const uint8_t *start = at++;
		size_t size = read_unsigned(&at);
		const uint8_t *next = at + size;

		if (*start != CUSTOM) {
			sections[*start] = (struct section){ .present = true, .count = read_unsigned(&at) };
			put_bytes(&sections[*start].items, at, next - at);
		} else if (is(read_name(&at), "name")) {
			put_bytes(names, start, next - start);
		}
		at = next;
	}
}

static void put_types(struct bytes *out, const char *letters)
{
	put_unsigned(out, strlen(letters));
	for (; *letters; letters++)
		PUT(out, *letters == 'i' ? TYPE_I32 : TYPE_I64);
}

static void extend_types(struct section *types, struct layout *layout)
{
	const uint8_t *at = types->items.data;

	layout->hook_types = types->count;
	layout->types = resize(NULL, types->count, sizeof(*layout->types));
	for (size_t i = 0; i < types->count; i++) {
		struct signature *type = &layout->types[i];
		struct name parameters, results;

		at++;
		parameters = read_name(&at);
		results = read_name(&at);
		*type = (struct signature){ parameters.size, results.size, results.size <= 1 };
		for (int j = 0; j < parameters.size + results.size; j++) {
			char letter = j < parameters.size ? parameters.text[j] : results.text[0];

			type->is_integer &= letter == TYPE_I32 || letter == TYPE_I64;
		}
	}
	for (int i = 0; i < HOOK_COUNT; i++) {
		PUT(add(types), TYPE_FUNCTION);
		put_types(&types->items, hook_types[i].parameters);
		put_types(&types->items, hook_types[i].results);
	}
}

static void import_memory(struct section *imports, const char *name, uint64_t least, uint64_t most)
{
	put_name(add(imports), "");
	put_name(&imports->items, name);
	PUT(&imports->items, KIND_MEMORY, HAS_MAXIMUM | IS_SHARED);
	put_unsigned(&imports->items, least);
	put_unsigned(&imports->items, most);
}

static void import_own_memory(struct section *imports, const uint8_t **limits)
{
	uint8_t flags = *(*limits)++;
	uint64_t least = read_unsigned(limits),
		 most = flags & HAS_MAXIMUM ? read_unsigned(limits) : MAX_PAGES;

	import_memory(imports, flags & IS_SHARED ? IMPORT_SHARED : IMPORT_UNSHARED, least, most);
}

static void replace_imports(struct section *sections, struct layout *layout)
{
	struct section imports = { 0 };
	const uint8_t *at = sections[IMPORTS].items.data;

	layout->functions =
		resize(NULL, sections[IMPORTS].count + sections[FUNCTIONS].count, sizeof(*layout->functions));
	for (size_t i = 0; i < sections[IMPORTS].count; i++) {
		const uint8_t *start = at;
		struct name module = read_name(&at), name = read_name(&at);
		uint8_t kind = *at++;
		struct function function = { .is_setjmp = is(name, "setjmp") || is(name, "sigsetjmp") };

		if (kind == KIND_MEMORY) {
			import_own_memory(&imports, &at);
			continue;
		}
		if (kind != KIND_FUNCTION || !is(module, "wali"))
			fail(STATUS_CANNOT_RUN,
			     "the import %.*s.%.*s is not part of WALI; build the module with WALI's toolchain",
			     module.size, module.text, name.size, name.text);
		function.type = &layout->types[read_unsigned(&at)];
		if (!function.type->is_integer)
			fail(STATUS_CANNOT_RUN, "the import wali.%.*s has the wrong type", name.size,
			     name.text);
		layout->functions[layout->function_count++] = function;
		put_bytes(add(&imports), start, at - start);
	}
	at = sections[MEMORIES].items.data;
	if (sections[MEMORIES].count)
		import_own_memory(&imports, &at);
	if (imports.count == layout->function_count)
		fail(STATUS_CANNOT_RUN, "the module has no memory");
	import_memory(&imports, IMPORT_SIGNALS, 1, 1);
	free(sections[IMPORTS].items.data);
	sections[IMPORTS] = imports;
}

static void export(struct section *exports, const char *name, uint8_t kind, uint64_t index)
{
	put_name(add(exports), name);
	PUT(&exports->items, kind);
	put_unsigned(&exports->items, index);
}

/* The module's own exports stay under a prefix, since an export also declares a function for ref.func. */
static void replace_exports(struct section *sections, struct layout *layout)
{
	const uint8_t *at = sections[EXPORTS].items.data, *globals = sections[GLOBALS].items.data;
	/* The linker puts the stack pointer first, and does not always export it. */
	int64_t stack_pointer =
		sections[GLOBALS].count && globals[0] == TYPE_I32 && globals[1] == MUTABLE ? 0 : -1;
	struct section exports = { 0 };
	bool has_main = false;

	for (size_t i = 0; i < sections[EXPORTS].count; i++) {
		struct name name = read_name(&at);
		uint8_t kind = *at++;
		uint64_t index = read_unsigned(&at);

		put_unsigned(add(&exports), name.size + 1);
		PUT(&exports.items, '.');
		put_bytes(&exports.items, name.text, name.size);
		PUT(&exports.items, kind);
		put_unsigned(&exports.items, index);
		if (kind == KIND_GLOBAL && is(name, EXPORT_STACK_POINTER))
			stack_pointer = index;
		if (kind == KIND_FUNCTION && is(name, EXPORT_MAIN)) {
			export(&exports, EXPORT_MAIN, kind, index);
			has_main = true;
		}
	}
	if (!has_main)
		fail(STATUS_CANNOT_RUN, "the module is not a program: it exports no function " EXPORT_MAIN);
	layout->stack_pointer = stack_pointer;
	if (stack_pointer >= 0)
		export(&exports, EXPORT_STACK_POINTER, KIND_GLOBAL, stack_pointer);
	if (sections[START].present)
		export(&exports, EXPORT_START, KIND_FUNCTION, sections[START].count);
	if (sections[TABLES].count)
		export(&exports, EXPORT_FUNCTIONS, KIND_TABLE, 0);
	export(&exports, EXPORT_HOOKS, KIND_TABLE, sections[TABLES].count);
	free(sections[EXPORTS].items.data);
	sections[EXPORTS] = exports;
}

/* Returns the branch hints, which keep the calls at safe points out of the way of hot code. */
static struct section replace_code(struct section *sections, struct layout *layout)
{
	struct section code = { 0 }, hints = { 0 };
	size_t first = layout->function_count;
	const uint8_t *at = sections[FUNCTIONS].items.data;
	struct bytes body = { 0 };

	for (size_t i = 0; i < sections[FUNCTIONS].count; i++)
		layout->functions[layout->function_count++] =
			(struct function){ .type = &layout->types[read_unsigned(&at)] };
	at = sections[CODE].items.data;
	for (size_t i = first; i < layout->function_count; i++) {
		size_t size = read_unsigned(&at);

		put_unsigned(add(&hints), i);
		code_rewrite(layout, i, at, at + size, &body, &hints.items);
		put_sized(add(&code), body.data, body.size);
		body.size = 0;
		at += size;
	}
	put_unsigned(add(&sections[FUNCTIONS]), layout->hook_types + HOOK_DELIVER);
	code_write_deliverer(layout, &body);
	put_sized(add(&code), body.data, body.size);
	free(body.data);
	free(sections[CODE].items.data);
	sections[CODE] = code;
	return hints;
}

static void put_section(struct bytes *out, uint8_t id, const char *name, const struct section *section)
{
	struct bytes head = { 0 };

	if (!section->present)
		return;
	if (name)
		put_name(&head, name);
	put_unsigned(&head, section->count);
	PUT(out, id);
	put_unsigned(out, head.size + section->items.size);
	put_bytes(out, head.data, head.size);
	put_bytes(out, section->items.data, section->items.size);
	free(head.data);
}

struct bytes rewrite_module(const uint8_t *module, size_t size)
{
	static const uint8_t order[] = { TYPES,   IMPORTS,  FUNCTIONS,  TABLES, TAGS, GLOBALS,
		                         EXPORTS, ELEMENTS, DATA_COUNT, CUSTOM, CODE, DATA };
	struct section sections[SECTIONS] = { 0 };
	struct bytes out = { 0 }, names = { 0 };
	struct layout layout = { 0 };

	split(module + HEADER_SIZE, module + size, sections, &names);
	extend_types(&sections[TYPES], &layout);
	replace_imports(sections, &layout);
	replace_exports(sections, &layout);
	layout.hook_table = sections[TABLES].count;
	PUT(add(&sections[TABLES]), TYPE_FUNCREF, HAS_MAXIMUM, HOOK_COUNT, HOOK_COUNT);
	layout.frame_counter = sections[GLOBALS].count;
	PUT(add(&sections[GLOBALS]), TYPE_I64, MUTABLE, OP_I64_CONST, 0, OP_END);
	sections[CUSTOM] = replace_code(sections, &layout);

	put_bytes(&out, module, HEADER_SIZE);
	for (size_t i = 0; i < sizeof(order); i++)
		put_section(&out, order[i], order[i] == CUSTOM ? "metadata.code.branch_hint" : NULL,
		            &sections[order[i]]);
	put_bytes(&out, names.data, names.size);
	for (int i = 0; i < SECTIONS; i++)
		free(sections[i].items.data);
	free(names.data);
	free(layout.types);
	free(layout.functions);
	return out;
}
