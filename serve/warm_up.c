#include "warm_up.h"

#include <fnmatch.h>
#include <string.h>

#include "base/util.h"
#include "memory.h"

#define BOM "\xef\xbb\xbf"
#define BLANKS " \t\r\n"
#define LENGTH_FIELD "Content-Length:"
#define ENCODING_FIELD "Transfer-Encoding:"

enum { FILE_MAX_MIB = 16, REQUEST_LINE_MAX = 64 << 10 };

struct head {
	const char *length; /* the field's value, or NULL */
	bool is_chunked, has_bare_line_ends;
};

static int read_file(struct warm_up *request, struct error *error)
{
	const size_t most = FILE_MAX_MIB * MIB;
	FILE *file = fopen(request->path, "re");
	int result = 0;

	if (!file)
		return fail_errno(error, "cannot open the warm-up file %s", request->path);
	request->bytes = allocate(most + 2);
	request->size = fread(request->bytes, 1, most + 1, file);
	if (ferror(file))
		result = fail_errno(error, "cannot read the warm-up file %s", request->path);
	else if (!request->size || request->size > most)
		result = fail(error, "the warm-up file %s is %s; give a request of 1 byte to %d MiB",
		              request->path, request->size ? "too large" : "empty", FILE_MAX_MIB);
	fclose(file);
	request->bytes = must_have(realloc(request->bytes, request->size + 1));
	return result;
}

static size_t trimmed_size(const char *text, size_t size)
{
	while (size && text[size - 1] && strchr(BLANKS, text[size - 1]))
		size--;
	return size;
}

static bool is_http(const char *text)
{
	char line[REQUEST_LINE_MAX];

	snprintf(line, sizeof(line), "%.*s", (int)trimmed_size(text, strcspn(text, "\r\n")), text);
	return fnmatch("[A-Z]* * HTTP/1.[01]", line, 0) == 0;
}

static bool is_utf16(const struct warm_up *request)
{
	const char *text = request->bytes;

	return request->size > 6 && ((!memcmp(text, "\xff\xfe", 2) && text[2] && !text[3] && !text[5]) ||
	                             (!memcmp(text, "\xfe\xff", 2) && text[3] && !text[2] && !text[4]));
}

/* Copies all but the blank line, and returns where the body starts. */
static const char *copy_head(const char *line, FILE *to, struct head *head)
{
	for (;;) {
		size_t size = strcspn(line, "\r\n"), used = trimmed_size(line, size);
		const char *next = line + size;

		head->has_bare_line_ends |= *next && strncmp(next, "\r\n", 2) != 0;
		next += *next == '\r';
		next += *next == '\n';
		if (!used)
			return next;
		if (!strncasecmp(line, LENGTH_FIELD, strlen(LENGTH_FIELD)))
			head->length = line + strlen(LENGTH_FIELD);
		head->is_chunked |= !strncasecmp(line, ENCODING_FIELD, strlen(ENCODING_FIELD));
		fprintf(to, "%.*s\r\n", (int)used, line);
		line = next;
	}
}

static int copy_request(const struct warm_up *request, const char *start, FILE *to, struct error *error)
{
	struct head head = { 0 };
	const char *body = copy_head(start, to, &head);
	size_t size = request->bytes + request->size - body, least = trimmed_size(body, size);

	if (head.is_chunked) {
		if (head.has_bare_line_ends || size < 4 || memcmp(body + size - 4, "\r\n\r\n", 4) != 0)
			return fail(error,
			            "the chunked request in %s needs CRLF line ends and a final blank line; "
			            "or leave out Transfer-Encoding and give the plain body",
			            request->path);
	} else if (head.length) {
		unsigned long long length = strtoull(head.length, NULL, 10);

		if (length < least || length > size)
			return fail(
				error,
				"the body in %s has %zu bytes, but its Content-Length is %llu; correct that "
				"line or leave it out, and keep to one request a file",
				request->path, size, length);
		size = length;
	} else if (least && is_http(body + strspn(body, BLANKS))) {
		return fail(error, "%s holds several requests; give --warm-up a file for each",
		            request->path);
	} else if (least) {
		fprintf(to, LENGTH_FIELD " %zu\r\n", size);
	} else {
		size = 0;
	}
	fputs("\r\n", to);
	fwrite(body, 1, size, to);
	return 0;
}

int warm_up_load(struct warm_up *request, const char *path, struct error *error)
{
	struct warm_up mended = { path, .is_http = true };
	const char *start;
	FILE *to;
	int result;

	*request = (struct warm_up){ .path = path };
	if (read_file(request, error) < 0)
		return -1;
	if (is_utf16(request))
		return fail(error, "the warm-up file %s is UTF-16; save it as UTF-8", path);
	start = request->bytes + (strncmp(request->bytes, BOM, strlen(BOM)) ? 0 : strlen(BOM));
	start += strspn(start, BLANKS);
	if (!is_http(start))
		return 0;
	to = must_have(open_memstream(&mended.bytes, &mended.size));
	result = copy_request(request, start, to, error);
	if (fclose(to) != 0)
		result = fail_errno(error, "cannot hold the request in %s", path);
	free(request->bytes);
	*request = mended;
	return result;
}
