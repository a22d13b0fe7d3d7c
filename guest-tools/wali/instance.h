/* Each thread has an instance of the module, in a store of its own. These act on the calling thread's. */
#pragma once

#include "module.h"

/* Set while the thread leaves the module's frames, by longjmp or exit. The import that is running returns it.
 */
extern __thread wasm_trap_t *instance_unwinding;

/* Wasmtime has locks of its own, for its types and instances. A fork must not copy one that is held. */
void instance_lock(void);
void instance_unlock(void);

/* Where there are threads, these four need that lock. */
wasmtime_context_t *instance_begin(const struct module *module);
void instance_create(const struct module *module, const wasmtime_extern_t *imports, size_t count);
void instance_set_hook(int index, wasmtime_func_t hook);
void instance_end(void);

/* Does nothing if the module has no such function. */
void instance_call_export(const char *name);
/* Calls through a function pointer, with as many of three arguments as the function takes. */
void instance_call_pointer(uint32_t pointer, const char *role, const uint32_t arguments[3]);

/* C's stack, which is in linear memory. It is 0 if the module has none. */
uint32_t instance_stack_pointer(void);
void instance_set_stack_pointer(uint32_t address);

/* These set instance_unwinding, to an exception or to what nothing can catch. */
void instance_throw(void);
void instance_exit(void);
/* When the outermost call has returned: fails unless it returned by itself or by instance_exit. */
void instance_check_ending(void);

/* 'i' is an i32 and 'l' an i64. */
wasm_functype_t *function_type(const char *parameters, const char *results);
