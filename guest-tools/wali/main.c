/* hyperfork-wali: runs a WebAssembly module as a Linux program. See docs/reference/wali.md. */
#include <getopt.h>
#include <linux/binfmts.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "fail.h"
#include "imports.h"
#include "memory.h"
#include "process.h"
#include "signals.h"
#include "startup.h"

static const char usage[] =
	"usage: hyperfork-wali [--env-file=FILE] [--argv0=NAME] MODULE [ARGS]\n"
	"       hyperfork-wali --compile=FOLDER MODULE\n"
	"\n"
	"  --env-file=FILE   give the module these NAME=VALUE lines in place of the environment\n"
	"  --argv0=NAME      give it this as its own name\n"
	"  --compile=FOLDER  put its machine code in FOLDER, for runs with HYPERFORK_WALI_CACHE=FOLDER\n";

struct options {
	const char *environment_file, *folder;
	char *name, **command;
};

static struct options parse(int argc, char **argv)
{
	static const struct option known[] = {
		{ "env-file", required_argument, NULL, 'e' },
		{ "argv0", required_argument, NULL, '0' },
		{ "compile", required_argument, NULL, 'c' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct options options = { 0 };

	/* binfmt_misc gives the module's path, and then the arguments from the first. */
	if (getauxval(AT_FLAGS) & AT_FLAGS_PRESERVE_ARGV0 && argc > 2) {
		module_path = argv[1];
		return (struct options){ .command = argv + 2 };
	}
	for (int option; (option = getopt_long(argc, argv, "+h", known, NULL)) != -1;) {
		switch (option) {
		case 'e':
			options.environment_file = optarg;
			break;
		case '0':
			options.name = optarg;
			break;
		case 'c':
			options.folder = optarg;
			break;
		case 'h':
			fputs(usage, stdout);
			exit(0);
		default:
			exit(STATUS_USAGE);
		}
	}
	if (optind >= argc)
		fail(STATUS_USAGE, "name a module; see --help");
	if (options.folder && (options.environment_file || options.name || optind + 1 < argc))
		fail(STATUS_USAGE, "--compile takes one module and no other option; see --help");
	options.command = argv + optind;
	module_path = *options.command;
	*options.command = options.name ?: *options.command;
	return options;
}

int main(int argc, char **argv)
{
	struct options options = parse(argc, argv);
	static struct module module;

	if (options.folder) {
		module = module_compile(module_path);
		imports_resolve(&module);
		module_store(&module, options.folder);
		return 0;
	}
	if (getpagesize() != MEMORY_PAGE)
		fail(STATUS_CANNOT_RUN, "WALI needs a kernel with pages of 4 KiB");
	prctl(PR_SET_NAME, basename(module_path));
	startup_prepare(options.command, options.environment_file);
	signals_catch_faults();
	module = module_load(module_path,
	                     secure_getenv("HYPERFORK_WALI_CACHE") ?: "/usr/lib/hyperfork/wali/cache");
	imports_resolve(&module);
	process_run();
}
