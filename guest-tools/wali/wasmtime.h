/*
 * The part of Wasmtime's C API that we call. Its wheel has the library but no headers.
 * These match the version in wasmtime.txt; compare them with the API's own headers before changing that.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct wasm_config_t wasm_config_t;
typedef struct wasm_engine_t wasm_engine_t;
typedef struct wasm_externtype_t wasm_externtype_t;
typedef struct wasm_frame_t wasm_frame_t;
typedef struct wasm_functype_t wasm_functype_t;
typedef struct wasm_importtype_t wasm_importtype_t;
typedef struct wasm_memorytype_t wasm_memorytype_t;
typedef struct wasm_tagtype_t wasm_tagtype_t;
typedef struct wasm_trap_t wasm_trap_t;
typedef struct wasm_valtype_t wasm_valtype_t;
typedef struct wasmtime_caller wasmtime_caller_t;
typedef struct wasmtime_context wasmtime_context_t;
typedef struct wasmtime_error wasmtime_error_t;
typedef struct wasmtime_module wasmtime_module_t;
typedef struct wasmtime_sharedmemory wasmtime_sharedmemory_t;
typedef struct wasmtime_store wasmtime_store_t;

#define WASM_VECTOR(element)                                                                                 \
	struct {                                                                                             \
		size_t size;                                                                                 \
		__typeof__(element) *data;                                                                   \
	}
typedef WASM_VECTOR(char) wasm_byte_vec_t;
typedef WASM_VECTOR(wasm_importtype_t *) wasm_importtype_vec_t;
typedef WASM_VECTOR(wasm_valtype_t *) wasm_valtype_vec_t;

/* Something that a store holds. Its size in words decides how it is laid out among others. */
#define WASMTIME_HANDLE(words)                                                                               \
	struct {                                                                                             \
		uint64_t store_id, opaque[(words)-1];                                                        \
	}
typedef WASMTIME_HANDLE(2) wasmtime_func_t;
typedef WASMTIME_HANDLE(2) wasmtime_instance_t;
typedef WASMTIME_HANDLE(3) wasmtime_exnref_t;
typedef WASMTIME_HANDLE(3) wasmtime_global_t;
typedef WASMTIME_HANDLE(3) wasmtime_table_t;
typedef WASMTIME_HANDLE(3) wasmtime_tag_t;

enum { WASM_I32, WASM_I64 };
enum { WASMTIME_I32, WASMTIME_FUNCREF = 5 };
enum {
	WASMTIME_EXTERN_FUNC,
	WASMTIME_EXTERN_GLOBAL,
	WASMTIME_EXTERN_TABLE,
	WASMTIME_EXTERN_SHAREDMEMORY = 4
};

typedef struct {
	uint8_t kind;
	union {
		int32_t i32;
		wasmtime_func_t funcref;
		wasmtime_exnref_t exnref;
	} of;
} wasmtime_val_t;

typedef union {
	int32_t i32;
	int64_t i64;
	uint8_t v128[16];
} wasmtime_val_raw_t;

typedef struct {
	uint8_t kind;
	union {
		wasmtime_func_t func;
		wasmtime_global_t global;
		wasmtime_table_t table;
		wasmtime_sharedmemory_t *sharedmemory;
	} of;
} wasmtime_extern_t;

typedef wasm_trap_t *(*wasmtime_func_unchecked_callback_t)(void *, wasmtime_caller_t *, wasmtime_val_raw_t *,
                                                           size_t);

wasm_config_t *wasm_config_new(void);
void wasmtime_config_async_stack_size_set(wasm_config_t *, uint64_t);
void wasmtime_config_cranelift_flag_enable(wasm_config_t *, const char *);
void wasmtime_config_max_wasm_stack_set(wasm_config_t *, size_t);
void wasmtime_config_memory_guard_size_set(wasm_config_t *, uint64_t);
void wasmtime_config_memory_reservation_set(wasm_config_t *, uint64_t);
void wasmtime_config_native_unwind_info_set(wasm_config_t *, bool);
void wasmtime_config_parallel_compilation_set(wasm_config_t *, bool);
void wasmtime_config_shared_memory_set(wasm_config_t *, bool);
wasmtime_error_t *wasmtime_config_target_set(wasm_config_t *, const char *);
void wasmtime_config_wasm_branch_hinting_set(wasm_config_t *, bool);
void wasmtime_config_wasm_exceptions_set(wasm_config_t *, bool);
void wasmtime_config_wasm_function_references_set(wasm_config_t *, bool);
void wasmtime_config_wasm_gc_set(wasm_config_t *, bool);
void wasmtime_config_wasm_memory64_set(wasm_config_t *, bool);
void wasmtime_config_wasm_multi_memory_set(wasm_config_t *, bool);
void wasmtime_config_wasm_threads_set(wasm_config_t *, bool);
void wasmtime_config_wasm_wide_arithmetic_set(wasm_config_t *, bool);
wasm_engine_t *wasm_engine_new_with_config(wasm_config_t *);
void wasm_engine_delete(wasm_engine_t *);

wasmtime_error_t *wasmtime_module_validate(wasm_engine_t *, const uint8_t *, size_t);
wasmtime_error_t *wasmtime_module_new(wasm_engine_t *, const uint8_t *, size_t, wasmtime_module_t **);
wasmtime_error_t *wasmtime_module_serialize(const wasmtime_module_t *, wasm_byte_vec_t *);
wasmtime_error_t *wasmtime_module_deserialize_file(wasm_engine_t *, const char *, wasmtime_module_t **);
void wasmtime_module_imports(const wasmtime_module_t *, wasm_importtype_vec_t *);

const wasm_byte_vec_t *wasm_importtype_name(const wasm_importtype_t *);
const wasm_externtype_t *wasm_importtype_type(const wasm_importtype_t *);
const wasm_functype_t *wasm_externtype_as_functype_const(const wasm_externtype_t *);
const wasm_memorytype_t *wasm_externtype_as_memorytype_const(const wasm_externtype_t *);
wasm_valtype_t *wasm_valtype_new(uint8_t);
void wasm_valtype_vec_new(wasm_valtype_vec_t *, size_t, wasm_valtype_t *const[]);
wasm_functype_t *wasm_functype_new(wasm_valtype_vec_t *, wasm_valtype_vec_t *);
const wasm_valtype_vec_t *wasm_functype_params(const wasm_functype_t *);
const wasm_valtype_vec_t *wasm_functype_results(const wasm_functype_t *);
void wasm_functype_delete(wasm_functype_t *);
uint8_t wasm_valtype_kind(const wasm_valtype_t *);
wasm_tagtype_t *wasm_tagtype_new(wasm_functype_t *);
void wasm_tagtype_delete(wasm_tagtype_t *);

wasmtime_error_t *wasmtime_sharedmemory_new(const wasm_engine_t *, const wasm_memorytype_t *,
                                            wasmtime_sharedmemory_t **);
wasmtime_error_t *wasmtime_sharedmemory_grow(const wasmtime_sharedmemory_t *, uint64_t, uint64_t *);
uint8_t *wasmtime_sharedmemory_data(const wasmtime_sharedmemory_t *);
size_t wasmtime_sharedmemory_data_size(const wasmtime_sharedmemory_t *);

wasmtime_store_t *wasmtime_store_new(wasm_engine_t *, void *, void (*)(void *));
wasmtime_context_t *wasmtime_store_context(wasmtime_store_t *);
void wasmtime_store_delete(wasmtime_store_t *);
wasmtime_error_t *wasmtime_instance_new(wasmtime_context_t *, const wasmtime_module_t *,
                                        const wasmtime_extern_t *, size_t, wasmtime_instance_t *,
                                        wasm_trap_t **);
bool wasmtime_instance_export_get(wasmtime_context_t *, const wasmtime_instance_t *, const char *, size_t,
                                  wasmtime_extern_t *);
void wasmtime_func_new_unchecked(wasmtime_context_t *, const wasm_functype_t *,
                                 wasmtime_func_unchecked_callback_t, void *, void (*)(void *),
                                 wasmtime_func_t *);
wasm_functype_t *wasmtime_func_type(const wasmtime_context_t *, const wasmtime_func_t *);
wasmtime_error_t *wasmtime_func_call_unchecked(wasmtime_context_t *, const wasmtime_func_t *,
                                               wasmtime_val_raw_t *, size_t, wasm_trap_t **);
bool wasmtime_table_get(wasmtime_context_t *, const wasmtime_table_t *, uint64_t, wasmtime_val_t *);
wasmtime_error_t *wasmtime_table_set(wasmtime_context_t *, const wasmtime_table_t *, uint64_t,
                                     const wasmtime_val_t *);
void wasmtime_global_get(wasmtime_context_t *, const wasmtime_global_t *, wasmtime_val_t *);
wasmtime_error_t *wasmtime_global_set(wasmtime_context_t *, const wasmtime_global_t *,
                                      const wasmtime_val_t *);

wasmtime_error_t *wasmtime_tag_new(wasmtime_context_t *, const wasm_tagtype_t *, wasmtime_tag_t *);
wasmtime_error_t *wasmtime_exnref_new(wasmtime_context_t *, const wasmtime_tag_t *, const wasmtime_val_t *,
                                      size_t, wasmtime_exnref_t *);
void wasmtime_exnref_unroot(wasmtime_exnref_t *);
wasm_trap_t *wasmtime_context_set_exception(wasmtime_context_t *, const wasmtime_exnref_t *);
bool wasmtime_context_has_exception(wasmtime_context_t *);

wasm_trap_t *wasmtime_trap_new_code(uint8_t);
void wasm_trap_message(const wasm_trap_t *, wasm_byte_vec_t *);
wasm_frame_t *wasm_trap_origin(const wasm_trap_t *);
const wasm_byte_vec_t *wasmtime_frame_func_name(const wasm_frame_t *);
void wasm_trap_delete(wasm_trap_t *);
void wasmtime_error_message(const wasmtime_error_t *, wasm_byte_vec_t *);
void wasmtime_error_delete(wasmtime_error_t *);
