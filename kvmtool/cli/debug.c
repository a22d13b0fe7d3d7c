#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/each.h"
#include "monitor/vcpu_threads.h"

static void print_dump(const json_t *reply)
{
	fputs(json_string_value(json_object_get(reply, "dump")) ?: "", stdout);
}

int command_debug(int argc, char **argv)
{
	const char *name = NULL, *sysrq = NULL;
	bool all = false, dump = false;
	long nmi = -1;
	const struct flag flags[] = {
		NAME_FLAG(&name),
		ALL_FLAG(&all),
		{ 'd', "dump", NULL, "print each vCPU's registers, code, stack and page tables",
		  .on = &dump },
		{ 'm', "nmi", "VCPU", "send that vCPU an NMI", 0, VCPU_MAX - 1, .integer = &nmi },
		{ 's', "sysrq", "KEY", "send a SysRq to the console", .text = &sysrq },
		{ 0 },
	};
	const struct syntax syntax = { "debug", "(-n NAME | --all) [-d] [-m VCPU] [-s KEY]", flags, NULL };

	options_parse(&syntax, argc, argv);
	require_name_or_all(&syntax, name, all);
	if (!dump && nmi < 0 && !sysrq)
		usage_error(&syntax, "give --dump, --nmi or --sysrq");
	if (sysrq && (strlen(sysrq) != 1 || *sysrq < ' '))
		usage_error(&syntax, "--sysrq takes one character, such as h for help");
	return ask_each(name,
	                json_pack("{sssbso*ss*}", "op", "debug", "dump", dump, "nmi",
	                          nmi < 0 ? NULL : json_integer(nmi), "sysrq", sysrq),
	                dump ? print_dump : NULL);
}
