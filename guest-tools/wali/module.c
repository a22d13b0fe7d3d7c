#include "module.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "fail.h"
#include "memory.h"
#include "rewrite.h"
#include "wali_arch.h"

static const char header[8] = "\0asm\1\0\0";

static const char *const target[] = { COMPILER_TARGET };

static wasm_config_t *configure(void)
{
	wasm_config_t *config = wasm_config_new();

	wasmtime_config_wasm_threads_set(config, true);
	wasmtime_config_shared_memory_set(config, true);
	wasmtime_config_wasm_exceptions_set(config, true);
	wasmtime_config_wasm_branch_hinting_set(config, true);
	wasmtime_config_memory_reservation_set(config, MEMORY_RESERVED);
	wasmtime_config_memory_guard_size_set(config, MEMORY_GUARD);
	wasmtime_config_max_wasm_stack_set(config, MODULE_STACK_SIZE);
	wasmtime_config_async_stack_size_set(config, 2 * MODULE_STACK_SIZE);
	wasmtime_config_native_unwind_info_set(config, false);
	/* The compiler's threads would stay, keep the user that the module gives up, and take its signals. */
	wasmtime_config_parallel_compilation_set(config, false);
	return config;
}

static struct bytes map_file(const char *path, struct module *module)
{
	int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct bytes bytes = { 0 };
	char start[sizeof(header)];
	struct stat status;
	XXH128_hash_t hash;

	if (file < 0 || fstat(file, &status) < 0)
		fail(errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN, "%m");
	if (!S_ISREG(status.st_mode) || read(file, start, sizeof(start)) != sizeof(start) ||
	    memcmp(start, header, 4) != 0)
		fail(STATUS_CANNOT_RUN,
		     "not a WebAssembly module; it must be in the binary format, and not compressed");
	if (memcmp(start, header, sizeof(header)) != 0)
		fail(STATUS_CANNOT_RUN, "not a WebAssembly module of version 1; components cannot run here");
	bytes.size = status.st_size;
	bytes.data = mmap(NULL, bytes.size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, 0);
	if (bytes.data == MAP_FAILED)
		fail(STATUS_CANNOT_RUN, "%m");
	close(file);
	hash = XXH3_128bits_withSeed(bytes.data, bytes.size, REWRITE_VERSION);
	snprintf(module->name, sizeof(module->name), "%016" PRIx64 "%016" PRIx64 ".cwasm", hash.high64,
	         hash.low64);
	return bytes;
}

/* The features that are refused here are those that binary.c cannot read. */
static void validate(struct bytes bytes)
{
	wasm_config_t *config = configure();
	wasm_engine_t *engine;

	wasmtime_config_wasm_gc_set(config, false);
	wasmtime_config_wasm_function_references_set(config, false);
	wasmtime_config_wasm_memory64_set(config, false);
	wasmtime_config_wasm_multi_memory_set(config, false);
	wasmtime_config_wasm_wide_arithmetic_set(config, false);
	engine = wasm_engine_new_with_config(config);
	fail_on_error(STATUS_CANNOT_RUN, "not a valid module",
	              wasmtime_module_validate(engine, bytes.data, bytes.size));
	wasm_engine_delete(engine);
}

static void compile(struct module *module, struct bytes file)
{
	/* The file could change between its validation and its use. */
	struct bytes copy = { 0 }, rewritten;

	put_bytes(&copy, file.data, file.size);
	validate(copy);
	rewritten = rewrite_module(copy.data, copy.size);
	fail_on_error(STATUS_CANNOT_RUN, "cannot compile it with safe points and setjmp",
	              wasmtime_module_new(module->engine, rewritten.data, rewritten.size, &module->code));
	free(copy.data);
	free(rewritten.data);
}

/* Wasmtime keeps the file open in case it has a memory's first contents to map. It has none, and descriptors
 * are the module's. */
static bool map_compiled(struct module *module, const char *path)
{
	int lowest = open(path, O_PATH);
	wasmtime_error_t *error;

	if (lowest < 0)
		return false;
	close(lowest);
	error = wasmtime_module_deserialize_file(module->engine, path, &module->code);
	if (error)
		wasmtime_error_delete(error);
	else
		close(lowest);
	return !error;
}

struct module module_load(const char *path, const char *folder)
{
	struct module module;
	struct bytes file = map_file(path, &module);
	char compiled[PATH_MAX];

	module.engine = wasm_engine_new_with_config(configure());
	snprintf(compiled, sizeof(compiled), "%s/%s", folder, module.name);
	if (!map_compiled(&module, compiled))
		compile(&module, file);
	munmap(file.data, file.size);
	return module;
}

/* To name the target is to leave out whatever this CPU has beyond the architecture's least. */
struct module module_compile(const char *path)
{
	wasm_config_t *config = configure();
	struct module module;

	wasmtime_config_parallel_compilation_set(config, true);
	fail_on_error(STATUS_CANNOT_RUN, *target, wasmtime_config_target_set(config, *target));
	for (size_t i = 1; i < sizeof(target) / sizeof(*target); i++)
		wasmtime_config_cranelift_flag_enable(config, target[i]);
	module.engine = wasm_engine_new_with_config(config);
	compile(&module, map_file(path, &module));
	return module;
}

/* A running module has the old file mapped, so that is replaced and never written. */
void module_store(const struct module *module, const char *folder)
{
	char path[PATH_MAX], draft[PATH_MAX];
	wasm_byte_vec_t code;
	FILE *file;

	fail_on_error(STATUS_CANNOT_RUN, "cannot store it", wasmtime_module_serialize(module->code, &code));
	snprintf(path, sizeof(path), "%s/%s", folder, module->name);
	snprintf(draft, sizeof(draft), "%s/.%s.%d", folder, module->name, getpid());
	file = fopen(draft, "wx");
	if (!file || fwrite(code.data, code.size, 1, file) != 1 || fclose(file) != 0 ||
	    rename(draft, path) < 0) {
		int cause = errno;

		unlink(draft);
		fail(STATUS_CANNOT_RUN, "cannot write to %s: %s", folder, strerror(cause));
	}
}
