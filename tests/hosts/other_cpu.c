/*
 * Linked into lkvm, this has KVM describe another host. OTHER_CPU holds words of the form
 * LEAF.INDEX.REGISTER+BITS or -BITS, all in hex, which change the CPUID that KVM offers, and perhaps these:
 *
 *   unstable   the host does not trust its TSC
 *   old        KVM is that of Linux 5.19
 *   signalled  each VM's first KVM_RUN gives ENOMEM, as Linux 6.8's does if a signal is pending
 *   shown      the table that a guest is to get is printed, and the guest gets KVM's own in its place
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../fuzz/wrap.h"
#include "core/x86/cpuid.h"

static struct cpuid_table real_table;
static bool has_run;

static bool says(const char *word)
{
	return strstr(getenv("OTHER_CPU") ?: "", word);
}

static void change(struct cpuid_table *table, char *word)
{
	const uint32_t function = strtoul(word, &word, 16), index = strtoul(word + 1, &word, 16);
	const uint32_t place = strtoul(word + 1, &word, 16), bits = strtoul(word + 1, NULL, 16);
	struct kvm_cpuid_entry2 *leaf = cpuid_find(table, function, index);
	uint32_t *value;

	if (!leaf) {
		leaf = &table->entries[table->count++];
		*leaf = (struct kvm_cpuid_entry2){ .function = function,
			                           .index = index,
			                           .flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX };
	}
	value = (uint32_t *[]){ &leaf->eax, &leaf->ebx, &leaf->ecx, &leaf->edx }[place % 4];
	*value = *word == '+' ? *value | bits : *value & ~bits;
}

static void change_all(struct cpuid_table *table)
{
	char words[1024], *rest = words;

	snprintf(words, sizeof(words), "%s", getenv("OTHER_CPU") ?: "");
	real_table = *table;
	for (char *word; (word = strsep(&rest, " "));)
		if (strchr(word, '.'))
			change(table, word);
}

static void print(const struct cpuid_table *table)
{
	for (const struct kvm_cpuid_entry2 *leaf = table->entries; leaf < table->entries + table->count;
	     leaf++)
		dprintf(STDOUT_FILENO, "leaf %x %x %x %x %x %x\n", leaf->function, leaf->index, leaf->eax,
		        leaf->ebx, leaf->ecx, leaf->edx);
}

WRAP(int, ioctl, int fd, unsigned long request, void *argument)
{
	int result;

	if (request == KVM_CHECK_EXTENSION && (int)(intptr_t)argument == KVM_CAP_X86_TRIPLE_FAULT_EVENT &&
	    says("old"))
		return 0;
	if (request == KVM_RUN && !has_run && says("signalled")) {
		has_run = true;
		errno = ENOMEM;
		return -1;
	}
	if (request == KVM_CREATE_VM)
		has_run = false;
	if (request == KVM_SET_CPUID2 && says("shown")) {
		print(argument);
		argument = &real_table;
	}
	result = real_ioctl(fd, request, argument);
	if (request == KVM_GET_SUPPORTED_CPUID)
		change_all(argument);
	if (request == KVM_GET_CLOCK && says("unstable"))
		((struct kvm_clock_data *)argument)->flags = 0;
	return result;
}
