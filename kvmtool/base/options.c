#include "base/options.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/diag.h"
#include "base/util.h"

#define SECONDS_MAX 1e9

/* getopt_long() returns LONG_FLAG plus a flag's index, or NEGATED plus it for the --no- form. */
enum { LONG_FLAG = 0x100, NEGATED = 0x200 };
enum { HELP_WIDTH = 80 };

struct tables {
	char letters[2 * FLAGS_MAX + 4];
	char negations[FLAGS_MAX][32];
	struct option longs[2 * FLAGS_MAX + 2];
};

void usage_error(const struct syntax *syntax, const char *format, ...)
{
	char problem[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(problem, sizeof(problem), format, arguments);
	va_end(arguments);
	diag(DIAG_ERROR, DIAG_ERROR, "%s; see lkvm help %s", problem, syntax->command);
	exit(EXIT_USAGE);
}

static void print_refused(const struct flag *flag)
{
	int column = 0;

	for (; flag->name; flag++) {
		if (!flag->refusal)
			continue;
		if (!column)
			column = printf("\nRefused:");
		if (column > HELP_WIDTH)
			column = printf("\n%8s", "");
		column += printf(" %s", flag->name);
	}
	if (column)
		putchar('\n');
}

static noreturn void print_help(const struct syntax *syntax)
{
	printf("usage: lkvm %s %s\n\n", syntax->command, syntax->arguments);
	for (const struct flag *flag = syntax->flags; flag->name; flag++) {
		char letter[] = { '-', flag->letter, ',', '\0' }, form[64];

		snprintf(form, sizeof(form), "--%s %s", flag->name, flag->value ? flag->value : "");
		if (flag->help)
			printf("  %3s %-32s %s\n", flag->letter ? letter : "", form, flag->help);
	}
	print_refused(syntax->flags);
	exit(EXIT_USAGE);
}

static void fill_tables(const struct flag *flags, bool leading, struct tables *tables)
{
	char *letter = stpcpy(tables->letters, leading ? "+:h" : ":h");
	struct option *option = tables->longs;

	*option++ = (struct option){ "help", no_argument, NULL, 'h' };
	for (int i = 0; flags[i].name; i++) {
		const struct flag *flag = &flags[i];
		int has_value = flag->refusal ? optional_argument
		                : flag->value ? required_argument
		                              : no_argument;

		*option++ = (struct option){ flag->name, has_value, NULL, LONG_FLAG + i };
		if (flag->on && strncmp(flag->name, "no-", 3) != 0) {
			snprintf(tables->negations[i], sizeof(tables->negations[i]), "no-%s", flag->name);
			*option++ = (struct option){ tables->negations[i], no_argument, NULL, NEGATED + i };
		}
		if (flag->letter)
			*letter++ = flag->letter;
		if (flag->letter && flag->value)
			*letter++ = ':';
	}
}

static const struct flag *find_flag(const struct flag *flag, int code)
{
	if (code >= LONG_FLAG)
		return &flag[code % LONG_FLAG];
	while (flag->letter != code)
		flag++;
	return flag;
}

static long parse_integer(const struct syntax *syntax, const struct flag *flag)
{
	char *end;
	long value = strtol(optarg, &end, 0);

	if (end == optarg || *end || value < flag->min || value > flag->max)
		usage_error(syntax, "--%s takes a number from %ld to %ld, not '%s'", flag->name, flag->min,
		            flag->max, optarg);
	return value;
}

static void apply(const struct syntax *syntax, int code)
{
	const struct flag *flag = find_flag(syntax->flags, code);

	if (flag->refusal) {
		diag(DIAG_ERROR, DIAG_ERROR, "--%s is not supported: %s", flag->name, flag->refusal);
		exit(EXIT_USAGE);
	}
	if (flag->on)
		*flag->on = code < NEGATED;
	else if (flag->text)
		*flag->text = optarg;
	else if (flag->texts && flag->texts->count == TEXTS_MAX)
		usage_error(syntax, "--%s can be given at most %d times", flag->name, TEXTS_MAX);
	else if (flag->texts)
		flag->texts->items[flag->texts->count++] = optarg;
	else if (flag->integer)
		*flag->integer = parse_integer(syntax, flag);
	else
		*flag->bits |= 1U << parse_integer(syntax, flag);
}

static noreturn void reject(const struct syntax *syntax, int code, const char *word)
{
	if (code == ':')
		usage_error(syntax, "--%s needs a value", find_flag(syntax->flags, optopt)->name);
	if (optopt == 'h')
		usage_error(syntax, "--help takes no value");
	if (optopt >= LONG_FLAG)
		usage_error(syntax, "--%s takes no value", find_flag(syntax->flags, optopt)->name);
	if (optopt)
		usage_error(syntax, "there is no flag -%c", optopt);
	usage_error(syntax, "the flag %s is unknown, or short for more than one", word);
}

static void parse_flags(const struct syntax *syntax, bool leading, int argc, char **argv)
{
	struct tables tables = { 0 };
	int code;

	fill_tables(syntax->flags, leading, &tables);
	optind = 0;
	while ((code = getopt_long(argc, argv, tables.letters, tables.longs, NULL)) != -1) {
		if (code == 'h')
			print_help(syntax);
		if (code == ':' || code == '?')
			reject(syntax, code, argv[optind - 1]);
		apply(syntax, code);
	}
}

char **options_parse_leading(const struct syntax *syntax, int argc, char **argv)
{
	parse_flags(syntax, true, argc, argv);
	return argv + optind;
}

int64_t options_seconds(const struct syntax *syntax, const char *flag, const char *text)
{
	char *end;
	double seconds = strtod(text, &end);

	if (*end || !(seconds > 0 && seconds <= SECONDS_MAX))
		usage_error(syntax, "--%s takes a number of seconds above 0, not '%s'", flag, text);
	return (int64_t)(seconds * NS_PER_SECOND);
}

void options_parse(const struct syntax *syntax, int argc, char **argv)
{
	parse_flags(syntax, false, argc, argv);
	if (optind < argc && syntax->positional && !*syntax->positional)
		*syntax->positional = argv[optind++];
	if (optind < argc)
		usage_error(syntax, "the argument '%s' is not expected", argv[optind]);
}
