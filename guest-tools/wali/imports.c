#include "imports.h"

#include <stdlib.h>
#include <string.h>

#include "arguments.h"
#include "fail.h"
#include "instance.h"
#include "jumps.h"
#include "kernel.h"
#include "mapping.h"
#include "memory.h"
#include "rewrite.h"
#include "signals.h"
#include "waits.h"

struct binding {
	/* A function has these. */
	const struct call *call;
	const wasm_functype_t *type;
	size_t parameters;
	bool is_wide[MAX_ARGUMENTS];
	/* A memory has these. */
	bool counts_signals;
	const wasm_memorytype_t *memory_type;
	wasmtime_sharedmemory_t *memory;
};

static const struct module *module;
static struct binding *bindings, hooks[HOOK_COUNT];
static size_t binding_count;
static bool allows_threads;

static long (*const hook_functions[HOOK_COUNT])(long *) = {
	[HOOK_DELIVER] = hook_deliver, [HOOK_DELIVER_IN_LEAF] = hook_deliver_in_leaf,
	[HOOK_SETJMP] = hook_setjmp,   [HOOK_CATCH] = hook_catch,
	[HOOK_GROW] = hook_grow,       [HOOK_NOTIFY] = hook_notify,
	[HOOK_WAIT32] = hook_wait32,   [HOOK_WAIT64] = hook_wait64,
};

static void read_arguments(const struct binding *binding, const wasmtime_val_raw_t *values, long *given)
{
	for (size_t i = 0; i < binding->parameters; i++)
		given[i] = binding->is_wide[i] ? values[i].i64 : values[i].i32;
}

static wasm_trap_t *finish(wasmtime_val_raw_t *values, size_t count, long result)
{
	wasm_trap_t *unwinding;

	if (count)
		values[0].i64 = result;
	unwinding = instance_unwinding;
	instance_unwinding = NULL;
	return unwinding;
}

static wasm_trap_t *run_call(void *data, wasmtime_caller_t *caller, wasmtime_val_raw_t *values, size_t count)
{
	const struct binding *binding = data;
	long given[MAX_ARGUMENTS] = { 0 }, result;

	(void)caller;
	read_arguments(binding, values, given);
	while ((result = arguments_pass(binding->call, given)) == -ERESTARTSYS && held_signal) {
		signals_deliver();
		if (instance_unwinding)
			break;
	}
	/* The return from every call is a safe point. */
	if (held_signal)
		signals_deliver();
	return finish(values, count, result);
}

static wasm_trap_t *run_hook(void *data, wasmtime_caller_t *caller, wasmtime_val_raw_t *values, size_t count)
{
	const struct binding *binding = data;
	long given[MAX_ARGUMENTS] = { 0 }, result;

	(void)caller;
	read_arguments(binding, values, given);
	result = hook_functions[binding - hooks](given);
	/* A longjmp has landed, and may have unblocked a signal. */
	if (binding == &hooks[HOOK_SETJMP])
		signals_deliver();
	return finish(values, count, result);
}

/* Toolchains have differed in the width of some integers, so the module's own declaration counts. */
static struct binding bind_function(const struct call *call, const wasm_functype_t *type)
{
	const wasm_valtype_vec_t *parameters = wasm_functype_params(type);
	struct binding binding = { call, type,
		                   .parameters = call == &call_not_implemented ? 0 : parameters->size };

	for (size_t i = 0; i < binding.parameters; i++)
		binding.is_wide[i] = wasm_valtype_kind(parameters->data[i]) == WASM_I64;
	return binding;
}

static bool is_named(const wasm_byte_vec_t *name, const char *text)
{
	return name->size == strlen(text) && memcmp(name->data, text, name->size) == 0;
}

static struct binding resolve(const wasm_importtype_t *import)
{
	const wasm_byte_vec_t *name = wasm_importtype_name(import);
	const wasm_externtype_t *kind = wasm_importtype_type(import);
	const wasm_functype_t *type = wasm_externtype_as_functype_const(kind);
	const struct call *call = call_named(name->data, name->size);

	if (!type) {
		allows_threads |= is_named(name, IMPORT_SHARED);
		return (struct binding){ .memory_type = wasm_externtype_as_memorytype_const(kind),
			                 .counts_signals = is_named(name, IMPORT_SIGNALS) };
	}
	if (!call)
		fail(STATUS_CANNOT_RUN, "the import wali.%.*s is not part of WALI", (int)name->size,
		     name->data);
	if (call != &call_not_implemented && wasm_functype_params(type)->size != call_parameter_count(call))
		fail(STATUS_CANNOT_RUN, "the import wali.%s has the wrong type: it takes %zu arguments",
		     call->name, call_parameter_count(call));
	return bind_function(call, type);
}

void imports_resolve(const struct module *resolved)
{
	wasm_importtype_vec_t imports;

	module = resolved;
	wasmtime_module_imports(module->code, &imports);
	binding_count = imports.size;
	bindings = resize(NULL, binding_count, sizeof(*bindings));
	for (size_t i = 0; i < binding_count; i++)
		bindings[i] = resolve(imports.data[i]);
	for (int i = 0; i < HOOK_COUNT; i++)
		hooks[i] =
			bind_function(NULL, function_type(hook_types[i].parameters, hook_types[i].results));
}

void imports_create_memories(void)
{
	for (struct binding *binding = bindings; binding < bindings + binding_count; binding++) {
		if (!binding->memory_type)
			continue;
		fail_on_error(
			STATUS_CANNOT_RUN, "cannot reserve its memory",
			wasmtime_sharedmemory_new(module->engine, binding->memory_type, &binding->memory));
		if (binding->counts_signals)
			signals_count_in(wasmtime_sharedmemory_data(binding->memory));
		else
			memory_adopt(binding->memory);
	}
}

bool imports_allow_threads(void)
{
	return allows_threads;
}

void imports_instantiate(void)
{
	wasmtime_extern_t *imports = resize(NULL, binding_count, sizeof(*imports));
	wasmtime_context_t *context = instance_begin(module);
	wasmtime_func_t hook;

	for (size_t i = 0; i < binding_count; i++) {
		imports[i].kind = bindings[i].memory ? WASMTIME_EXTERN_SHAREDMEMORY : WASMTIME_EXTERN_FUNC;
		if (bindings[i].memory)
			imports[i].of.sharedmemory = bindings[i].memory;
		else
			wasmtime_func_new_unchecked(context, bindings[i].type, run_call, &bindings[i], NULL,
			                            &imports[i].of.func);
	}
	instance_create(module, imports, binding_count);
	free(imports);
	for (int i = 0; i < HOOK_COUNT; i++) {
		wasmtime_func_new_unchecked(context, hooks[i].type, run_hook, &hooks[i], NULL, &hook);
		instance_set_hook(i, hook);
	}
}
