#include "instance.h"

#include <pthread.h>
#include <string.h>

#include "fail.h"
#include "rewrite.h"

__thread wasm_trap_t *instance_unwinding;

static __thread struct {
	wasmtime_store_t *store;
	wasmtime_context_t *context;
	wasmtime_instance_t instance;
	/* One that the module lacks has a store_id of 0. */
	wasmtime_table_t functions, hooks;
	wasmtime_global_t stack_pointer;
	wasmtime_exnref_t exception;
	bool is_exiting;
} own;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void instance_lock(void)
{
	pthread_mutex_lock(&lock);
}

void instance_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

static wasm_valtype_vec_t value_types(const char *letters)
{
	wasm_valtype_t *types[8];
	wasm_valtype_vec_t vector;

	for (size_t i = 0; letters[i]; i++)
		types[i] = wasm_valtype_new(letters[i] == 'i' ? WASM_I32 : WASM_I64);
	wasm_valtype_vec_new(&vector, strlen(letters), types);
	return vector;
}

wasm_functype_t *function_type(const char *parameters, const char *results)
{
	wasm_valtype_vec_t taken = value_types(parameters), given = value_types(results);

	return wasm_functype_new(&taken, &given);
}

wasmtime_context_t *instance_begin(const struct module *module)
{
	own.store = wasmtime_store_new(module->engine, NULL, NULL);
	return own.context = wasmtime_store_context(own.store);
}

static wasmtime_extern_t exported(const char *name)
{
	wasmtime_extern_t item = { 0 };

	wasmtime_instance_export_get(own.context, &own.instance, name, strlen(name), &item);
	return item;
}

void instance_create(const struct module *module, const wasmtime_extern_t *imports, size_t count)
{
	wasm_trap_t *trap = NULL;

	fail_on_error(STATUS_CANNOT_RUN, "cannot instantiate it",
	              wasmtime_instance_new(own.context, module->code, imports, count, &own.instance, &trap));
	fail_on_trap(trap);
	own.functions = exported(EXPORT_FUNCTIONS).of.table;
	own.hooks = exported(EXPORT_HOOKS).of.table;
	own.stack_pointer = exported(EXPORT_STACK_POINTER).of.global;
}

void instance_set_hook(int index, wasmtime_func_t hook)
{
	wasmtime_val_t value = { WASMTIME_FUNCREF, .of.funcref = hook };

	fail_on_error(STATUS_CANNOT_RUN, "cannot instantiate it",
	              wasmtime_table_set(own.context, &own.hooks, index, &value));
}

void instance_end(void)
{
	if (instance_unwinding)
		wasm_trap_delete(instance_unwinding);
	if (own.exception.store_id)
		wasmtime_exnref_unroot(&own.exception);
	wasmtime_store_delete(own.store);
}

static void check_type(const wasmtime_func_t *function, const char *role, size_t most_parameters)
{
	const wasm_valtype_vec_t *parameters;
	wasm_functype_t *type;
	bool fits;

	instance_lock();
	type = wasmtime_func_type(own.context, function);
	parameters = wasm_functype_params(type);
	fits = parameters->size <= most_parameters && !wasm_functype_results(type)->size;
	for (size_t i = 0; i < parameters->size; i++)
		fits &= wasm_valtype_kind(parameters->data[i]) == WASM_I32;
	wasm_functype_delete(type);
	instance_unlock();
	if (!fits)
		fail(STATUS_TRAP, "%s: the function has the wrong type", role);
}

/* Wasmtime's own check of the type would take its locks where we cannot hold ours. */
static void call(const wasmtime_func_t *function, const char *role, const uint32_t *arguments, size_t count)
{
	wasmtime_val_raw_t values[3];
	wasm_trap_t *trap = NULL;

	check_type(function, role, count);
	for (size_t i = 0; i < count; i++)
		values[i] = (wasmtime_val_raw_t){ .i64 = arguments[i] };
	fail_on_error(STATUS_TRAP, role,
	              wasmtime_func_call_unchecked(own.context, function, values, count, &trap));
	if (!own.is_exiting && !wasmtime_context_has_exception(own.context))
		fail_on_trap(trap);
	instance_unwinding = trap;
}

void instance_call_export(const char *name)
{
	wasmtime_func_t function = exported(name).of.func;

	if (function.store_id && !instance_unwinding)
		call(&function, name, NULL, 0);
}

void instance_call_pointer(uint32_t pointer, const char *role, const uint32_t arguments[3])
{
	wasmtime_val_t function;

	if (instance_unwinding)
		return;
	if (!own.functions.store_id || !wasmtime_table_get(own.context, &own.functions, pointer, &function) ||
	    function.kind != WASMTIME_FUNCREF || !function.of.funcref.store_id)
		fail(STATUS_TRAP, "%s: no function has the address %u", role, pointer);
	call(&function.of.funcref, role, arguments, 3);
}

uint32_t instance_stack_pointer(void)
{
	wasmtime_val_t value = { 0 };

	if (own.stack_pointer.store_id)
		wasmtime_global_get(own.context, &own.stack_pointer, &value);
	return value.of.i32;
}

void instance_set_stack_pointer(uint32_t address)
{
	wasmtime_val_t value = { WASMTIME_I32, .of.i32 = address };

	if (own.stack_pointer.store_id)
		fail_on_error(STATUS_TRAP, EXPORT_STACK_POINTER,
		              wasmtime_global_set(own.context, &own.stack_pointer, &value));
}

/* The exception carries nothing, so one serves for every throw. */
void instance_throw(void)
{
	if (!own.exception.store_id) {
		wasm_tagtype_t *type;
		wasmtime_tag_t tag;

		instance_lock();
		type = wasm_tagtype_new(function_type("", ""));
		fail_on_error(STATUS_TRAP, "longjmp", wasmtime_tag_new(own.context, type, &tag));
		fail_on_error(STATUS_TRAP, "longjmp",
		              wasmtime_exnref_new(own.context, &tag, NULL, 0, &own.exception));
		wasm_tagtype_delete(type);
		instance_unlock();
	}
	instance_unwinding = wasmtime_context_set_exception(own.context, &own.exception);
}

void instance_exit(void)
{
	own.is_exiting = true;
	instance_unwinding = wasmtime_trap_new_code(0);
}

void instance_check_ending(void)
{
	if (instance_unwinding && !own.is_exiting)
		fail(STATUS_TRAP,
		     "an exception was not caught, or longjmp went to a function that had returned");
}
