/*
 * The 9P server. An input is a byte that makes the folder read-only, then steps. A step is a message's type,
 * a byte that shapes its buffers, and its fields as `forms` has them; or one of the events below.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "canary.h"
#include "devices/share/session.h"
#include "fuzz.h"
#include "leftovers.h"

enum { CHECKPOINT = 248, REWIND, RAW, FORK, HOST_MOVES, RESET, INHERIT };
enum { MESSAGE_MAX = 1 << 17, STEPS_MAX = 200, PARTS_MAX = 20 };

/* A digit is a number of that many bytes, f a fid, n a name, w a list of names and d counted data. */
static const char *const forms[UINT8_MAX + 1] = {
	[8] = "f",     [12] = "f4",   [14] = "fn444", [16] = "fnn4",       [18] = "fn484",
	[20] = "ffn",  [22] = "f",    [24] = "f8",    [26] = "f444488888", [40] = "f84",
	[50] = "f4",   [52] = "f",    [54] = "f1884", [70] = "ffn",        [72] = "fn44",
	[74] = "fnfn", [76] = "fn4",  [100] = "4n",   [104] = "ffnn4",     [108] = "2",
	[110] = "ffw", [116] = "f84", [118] = "f8d",  [120] = "f",         [122] = "f",
};

static const char *const names[] = {
	"file", "folder", "hidden", "secret", "out", "..", "a", "b", "9P2000.L", "../outside", ".", "",
};

struct message {
	size_t size;
	uint8_t bytes[MESSAGE_MAX];
};

static void add(struct message *message, const void *bytes, size_t size)
{
	memcpy(message->bytes + message->size, bytes, size);
	message->size += size;
}

static void add_number(struct message *message, uint64_t number, size_t size)
{
	add(message, &number, size);
}

static void add_counted(struct message *message, struct feed data, size_t count_size)
{
	add_number(message, data.size, count_size);
	add(message, data.bytes, data.size);
}

static struct feed take_known_name(struct feed *input)
{
	size_t choice = input8(input) % (ARRAY_SIZE(names) + 1);

	return choice < ARRAY_SIZE(names)
	               ? (struct feed){ (const void *)names[choice], strlen(names[choice]) }
	               : input_piece(input);
}

static void add_field(struct message *message, char form, struct feed *input)
{
	size_t count;

	switch (form) {
	case 'f':
		add_number(message, input8(input) % 8, 4);
		break;
	case 'n':
		add_counted(message, take_known_name(input), 2);
		break;
	case 'w':
		count = input8(input) % 18;
		for (add_number(message, count, 2); count; count--)
			add_counted(message, take_known_name(input), 2);
		break;
	case 'd':
		add_counted(message, input_piece(input), 4);
		break;
	default:
		add_number(message, input_number(input, form - '0'), form - '0');
	}
}

/* Each part is an allocation of its own, so that running over its end shows. */
static struct buffers scatter(struct iovec parts[PARTS_MAX], struct iovec kept[PARTS_MAX], size_t size,
                              bool cut)
{
	struct buffers buffers = { parts, 0, size };

	for (size_t length = cut ? 1 : size; size; buffers.count++, length = length * 4 + 1) {
		length = MIN(length, size);
		parts[buffers.count] = kept[buffers.count] = (struct iovec){ malloc(length), length };
		size -= length;
	}
	return buffers;
}

static void serve(struct session *session, const struct message *message, uint8_t shape)
{
	static const size_t rooms[] = { 8192, 200, 64, 24, 13, 11, 10, 40000 };
	struct iovec parts[2][PARTS_MAX], kept[2][PARTS_MAX] = { 0 }, copy[PARTS_MAX];
	size_t room = rooms[shape >> 1 & 7];
	struct buffers request = scatter(parts[0], kept[0], message->size, shape & 1);
	struct buffers reply = scatter(parts[1], kept[1], room, shape & 1);
	struct buffers filled = { memcpy(copy, kept[0], sizeof(copy)), request.count, request.size };
	struct buffers answer = { copy, reply.count, room };
	uint32_t size, stated = 0;

	buffers_put(&filled, message->bytes, message->size);
	size = session_serve(session, &request, &reply);
	memcpy(copy, kept[1], sizeof(copy));
	buffers_take(&answer, &stated, size ? sizeof(stated) : 0);
	require(size <= room && stated == size);
	for (size_t i = 0; i < PARTS_MAX; i++) {
		free(kept[0][i].iov_base);
		free(kept[1][i].iov_base);
	}
}

static void send_message(struct session *session, uint8_t type, struct feed *input)
{
	static struct message message;
	uint8_t shape = input8(input);

	message.size = 0;
	if (type == RAW) {
		struct feed raw = input_piece(input);

		add(&message, raw.bytes, raw.size);
	} else {
		add_number(&message, (uint64_t)type << 32, WIRE_HEADER);
		for (const char *form = forms[type] ?: "f"; *form; form++)
			add_field(&message, *form, input);
		memcpy(message.bytes, &message.size, sizeof(uint32_t));
	}
	serve(session, &message, shape);
}

/* The host, or a clone, rearranges what the guest has looked up. */
static void move_on_host(int share, uint8_t choice)
{
	static const char *const movable[] = { "file", "folder", "out", "a", "b" };
	const char *from = movable[choice % 5], *to = movable[choice / 5 % 5];

	renameat2(share, from, share, to, choice & 0x80 ? RENAME_EXCHANGE : 0);
}

static void go_back(struct session *session, const struct session *checkpoint)
{
	if (!session->tree.has_checkpoint)
		return;
	require(session_rewind(session) == 0 && session->tree.count == checkpoint->tree.count);
	require(session->fid_count == checkpoint->fid_count && session->open_count == checkpoint->open_count);
}

static void take_steps(struct session *session, struct feed *input)
{
	struct session checkpoint = { 0 }; /* only for its counts */

	for (int steps = 0; input->size && steps < STEPS_MAX; steps++) {
		uint8_t type = input8(input);

		switch (type) {
		case CHECKPOINT:
		case INHERIT:
			session_set_checkpoint(session, type == CHECKPOINT);
			checkpoint = *session;
			break;
		case REWIND:
			go_back(session, &checkpoint);
			break;
		case FORK:
			session_note_fork(session);
			break;
		case RESET:
			session_reset(session);
			break;
		case HOST_MOVES:
			if (!session->read_only)
				move_on_host(session->tree.fd, input8(input));
			break;
		default:
			send_message(session, type, input);
		}
	}
}

static int count_descriptors(void)
{
	int count = 0;

	for (int fd = 0; fd < 32; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

void fuzz_one(struct feed *input)
{
	static const char opening[] = "\x64\0\0\0\1\0\x08"
				      "\x68\0\0\0\x0b\x0b\0\0\0\0";
	struct canary outside, hidden, folder, top;
	bool read_only = input8(input) & 1;
	struct session session;
	int descriptors;

	canary_plant(&outside, "outside");
	require(mkdir("share", 0755) == 0 && symlink("../outside", "share/out") == 0);
	fuzz_write_file("share/file", opening, sizeof(opening));
	canary_plant(&hidden, "share/hidden");
	canary_plant(&folder, "share/folder");
	canary_plant(&top, "share");
	require(session_open(&session, "share", read_only, &hidden.folder) == 0);
	descriptors = count_descriptors();

	take_steps(&session, &(struct feed){ (const void *)opening, sizeof(opening) - 1 });
	require(session.fid_count == 1);
	take_steps(&session, input);
	session_set_checkpoint(&session, false);
	session_reset(&session);

	require(!session.tree.count && !session.open_count && !session.fid_count);
	require(leftovers_allocations() == 0 && count_descriptors() == descriptors);
	require(canary_is_intact(&outside) && !canary_was_read(&outside));
	require(canary_is_intact(&hidden) && !canary_was_read(&hidden));
	require(!read_only || (canary_is_intact(&top) && canary_is_intact(&folder)));
}
