/* Turns a module's file into machine code, now or ahead of time. */
#pragma once

#include "wasmtime.h"

/* How much of a thread's stack the module's calls may take. */
enum { MODULE_STACK_SIZE = 4 << 20 };

struct module {
	wasm_engine_t *engine;
	wasmtime_module_t *code;
	/* What its compiled form is called: a hash of the module. */
	char name[40];
};

/* Uses the compiled form if `folder` has one that suits this Wasmtime and CPU. It starts no thread. */
struct module module_load(const char *path, const char *folder);
/* Compiles for any CPU of this architecture. */
struct module module_compile(const char *path);
void module_store(const struct module *module, const char *folder);
