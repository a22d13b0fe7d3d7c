#include "linux/loader.h"

#include <asm/processor-flags.h>
#include <elf.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/util.h"

#define PIE_BASE UINT64_C(0x400000)
#define HIGHEST_START (4 * GIB)
#define LARGEST_STACK (8 * MIB)

enum { MOST_SEGMENTS = 128, HWCAP2_FSGSBASE = 2, STACK_ALIGNMENT = 16, CLOCK_TICKS = 100 };

struct program {
	int file;
	Elf64_Ehdr header;
	Elf64_Phdr segments[MOST_SEGMENTS];
	uint64_t bias;       /* added to each of the file's addresses */
	uint64_t start, end; /* of its segments in memory */
	uint64_t segments_address;
	int stack_protection;
};

#define for_each_segment(segment, program)                                                                   \
	for (const Elf64_Phdr *(segment) = (program)->segments;                                              \
	     (segment) < (program)->segments + (program)->header.e_phnum; (segment)++)

#define bad_program(process, ...) process_fail(process, VIRTINE_BAD_PROGRAM, __VA_ARGS__)

static long read_part(struct process *process, int file, void *to, size_t size, uint64_t at)
{
	if (at > INT64_MAX - size || io_read(file, to, size, at) < 0)
		return bad_program(process, "the executable is cut short, or cannot be read");
	return 0;
}

static long read_headers(struct process *process, struct program *program)
{
	Elf64_Ehdr *header = &program->header;

	if (pread(program->file, header, sizeof(*header), 0) < 0)
		return bad_program(process, "cannot read the program: %s", strerror(errno));
	if (!memcmp(header->e_ident, "#!", 2))
		return bad_program(process, "the program is a script; run a static interpreter on it");
	if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
		return bad_program(process, "the program is not an ELF executable");
	if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != EM_X86_64)
		return bad_program(process, "the program is not for x86-64");
	if (header->e_type != ET_EXEC && header->e_type != ET_DYN)
		return bad_program(process, "the program is an ELF file, but not an executable");
	if (header->e_phentsize != sizeof(Elf64_Phdr) || header->e_phnum > MOST_SEGMENTS)
		return bad_program(process, "the executable's program headers are damaged");
	return read_part(process, program->file, program->segments, header->e_phnum * sizeof(Elf64_Phdr),
	                 header->e_phoff);
}

static long survey(struct process *process, struct program *program)
{
	program->bias = program->header.e_type == ET_DYN ? PIE_BASE : 0;
	program->start = UINT64_MAX;
	program->stack_protection = PROT_READ | PROT_WRITE;
	for_each_segment (segment, program) {
		const uint64_t address = segment->p_vaddr + program->bias;

		if (segment->p_type == PT_INTERP)
			return process_fail(
				process, VIRTINE_UNSUPPORTED,
				"the program is a dynamic executable; link it with -static, or run it in "
				"a clone with lkvm serve");
		if (segment->p_type == PT_GNU_STACK && segment->p_flags & PF_X)
			program->stack_protection |= PROT_EXEC;
		if (segment->p_type != PT_LOAD || !segment->p_memsz)
			continue;
		if (segment->p_filesz > segment->p_memsz || address < LOWEST_ADDRESS ||
		    segment->p_vaddr > INT64_MAX / 2 || segment->p_memsz > INT64_MAX / 2)
			return bad_program(process, "the executable's segment at %#" PRIx64 " is damaged",
			                   segment->p_vaddr);
		program->start = MIN(program->start, PAGE_DOWN(address));
		program->end = MAX(program->end, PAGE_UP(address + segment->p_memsz));
		if (program->header.e_phoff - segment->p_offset < segment->p_filesz)
			program->segments_address = address + program->header.e_phoff - segment->p_offset;
	}
	if (program->start >= HIGHEST_START)
		return bad_program(process, "the executable has no segment below 4 GiB");
	return 0;
}

/* The stack has a quarter of the memory, up to Linux's usual size. The heap and mappings share the rest. */
static long make_space(struct process *process, const struct program *program)
{
	const uint64_t memory = process->rules->memory, end = program->start + memory - SUPERVISOR_SIZE;
	struct task *task = &process->task;
	struct error error;

	task->first_address = program->start;
	task->heap_start = task->heap_end = program->end;
	task->stack_start = end - MIN(PAGE_DOWN(memory / 4), LARGEST_STACK);
	task->highest_free = task->stack_start - STACK_GUARD;
	if (program->end > task->highest_free)
		return process_fail(process, VIRTINE_MEMORY_LIMIT,
		                    "the program ends at %#" PRIx64
		                    ", and does not fit with its stack in the memory "
		                    "limit of %" PRIu64 " MiB",
		                    program->end, memory / MIB);
	if (space_create(&process->space, end, SUPERVISOR_SIZE, &error) < 0)
		return process_fail(process, VIRTINE_HOST_ERROR, "%s", error.text);
	supervisor_install(&process->space);
	space_map(&process->space, task->stack_start, end - task->stack_start, program->stack_protection);
	return 0;
}

/* A page that two segments share gets the later one's protection, as on Linux. */
static long load_segment(struct process *process, const struct program *program, const Elf64_Phdr *segment)
{
	const uint64_t address = segment->p_vaddr + program->bias, start = PAGE_DOWN(address);
	const uint64_t size = PAGE_UP(address + segment->p_memsz) - start;
	struct address_space *space = &process->space;

	space_map(space, start, size, PROT_WRITE);
	space_mark_backed(space, start, PAGE_UP(address + segment->p_filesz) - start);
	if (read_part(process, program->file, space_write(space, address, segment->p_filesz),
	              segment->p_filesz, segment->p_offset) < 0)
		return -1;
	space_map(space, start, size,
	          (segment->p_flags & PF_R ? PROT_READ : 0) | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
	                  (segment->p_flags & PF_X ? PROT_EXEC : 0));
	return 0;
}

static uint64_t push(struct process *process, const void *bytes, size_t size)
{
	struct registers *registers = process_registers(process);

	registers->rsp -= size;
	process_put(process, registers->rsp, bytes, size);
	return registers->rsp;
}

/* Counts the texts, and adds their bytes and their pointers' to `size`. */
static size_t measure(const char *const *texts, size_t *size)
{
	size_t count = 0;

	for (; texts[count]; count++)
		*size += strlen(texts[count]) + 1 + sizeof(uint64_t);
	return count;
}

static uint64_t push_texts(struct process *process, const char *const *texts, size_t count)
{
	while (count--)
		push(process, texts[count], strlen(texts[count]) + 1);
	return process_registers(process)->rsp;
}

/* Pushes a NULL, and then pointers to the texts that push_texts() has put at `address`. */
static void push_pointers(struct process *process, const char *const *texts, size_t count, uint64_t address)
{
	uint64_t slot = push(process, &(uint64_t){ 0 }, sizeof(slot)) - count * sizeof(slot);

	process_registers(process)->rsp = slot;
	for (; *texts; address += strlen(*texts++) + 1, slot += sizeof(slot))
		process_put(process, slot, &address, sizeof(address));
}

static void push_auxiliary_vector(struct process *process, const struct program *program, uint64_t name,
                                  size_t words_to_follow)
{
	uint8_t seed[16] = { 0 };
	const bool is_seeded = TEMP_FAILURE_RETRY(getrandom(seed, sizeof(seed), 0)) == sizeof(seed);
	const uint64_t platform = push(process, "x86_64", sizeof("x86_64"));
	const uint64_t random = push(process, seed, sizeof(seed));
	const uint64_t vector[][2] = {
		{ AT_PHDR, program->segments_address },
		{ AT_PHENT, sizeof(Elf64_Phdr) },
		{ AT_PHNUM, program->header.e_phnum },
		{ AT_ENTRY, program->header.e_entry + program->bias },
		{ AT_PAGESZ, GUEST_PAGE },
		{ AT_CLKTCK, CLOCK_TICKS },
		{ AT_HWCAP2, HWCAP2_FSGSBASE },
		{ AT_PLATFORM, platform },
		{ AT_RANDOM, random },
		{ AT_EXECFN, name },
		{ AT_BASE, 0 },
		{ AT_UID, 0 },
		{ AT_EUID, 0 },
		{ AT_GID, 0 },
		{ AT_EGID, 0 },
		{ AT_SECURE, 0 },
		{ AT_NULL, 0 },
	};
	struct registers *registers = process_registers(process);

	if (!is_seeded)
		process_fail(process, VIRTINE_HOST_ERROR, "the host has no random bytes: %s",
		             strerror(errno));
	registers->rsp -= (registers->rsp - words_to_follow * sizeof(uint64_t)) % STACK_ALIGNMENT;
	push(process, vector, sizeof(vector));
}

/* From the top: the texts, the auxiliary vector, envp, argv and argc. */
static void fill_stack(struct process *process, const struct program *program, const char *const *arguments,
                       const char *const *environment)
{
	const uint64_t room = (process->space.end - process->task.stack_start) / 4;
	size_t size = 0;
	const uint64_t argc = measure(arguments, &size), envc = measure(environment, &size);
	uint64_t variables, words;

	if (size > room) {
		process_fail(process, VIRTINE_MEMORY_LIMIT,
		             "the arguments and the environment take over %" PRIu64
		             " KiB, a quarter of the stack",
		             room / KIB);
		return;
	}
	variables = push_texts(process, environment, envc);
	words = push_texts(process, arguments, argc);
	push_auxiliary_vector(process, program, words, envc + 1 + argc + 1 + 1);
	push_pointers(process, environment, envc, variables);
	push_pointers(process, arguments, argc, words);
	push(process, &argc, sizeof(argc));
}

void loader_load(struct process *process, int file, const char *const *arguments,
                 const char *const *environment)
{
	struct program program = { .file = file };
	struct files *files = &process->task.files;
	struct error error;
	uint64_t entry;
	int protection;

	if (files_init(files, process->rules->directory, &error) < 0 ||
	    files_grant(files, &process->rules->policy, &error) < 0) {
		process_fail(process, VIRTINE_HOST_ERROR, "%s", error.text);
		return;
	}
	if (read_headers(process, &program) < 0 || survey(process, &program) < 0 ||
	    make_space(process, &program) < 0)
		return;
	for_each_segment (segment, &program)
		if (segment->p_type == PT_LOAD && segment->p_memsz &&
		    load_segment(process, &program, segment) < 0)
			return;
	entry = program.header.e_entry + program.bias;
	protection = space_protection(&process->space, entry);
	if (!program.header.e_entry || protection < 0 || !(protection & PROT_EXEC)) {
		bad_program(process, "the program has no code at its entry point; is it a library?");
		return;
	}
	*process_registers(process) = (struct registers){ .rip = entry,
		                                          .rflags = X86_EFLAGS_FIXED | X86_EFLAGS_IF,
		                                          .rsp = process->space.end - sizeof(uint64_t) };
	process->task.umask = S_IWGRP | S_IWOTH;
	copy_text(process->task.name, *arguments ? basename(*arguments) : "");
	fill_stack(process, &program, arguments, environment);
}
