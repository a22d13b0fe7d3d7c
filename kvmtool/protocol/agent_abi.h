/*
 * What a client and the guest's agent say to each other. These values never change; see
 * docs/reference/agent.md.
 *
 * A client connects to $HOME/.lkvm/NAME.vsock and sends "CONNECT 4846\n". It may send its request at once.
 * The monitor answers "OK PORT\n", or closes the socket if nothing in the guest listens. One connection
 * carries one request. Both ways it is frames: a header, and `size` bytes. All numbers are little-endian.
 */
#pragma once

#include <stdint.h>

enum { AGENT_PORT = 4846, AGENT_VERSION = 1, AGENT_MAX_FRAME = 256 << 10 };

/*
 * On the kernel's command line, once for each shared folder that the agent is to mount. It is followed by
 * TAG:MODE:PATH. The mode is "rw", "ro" or "overlay", and in the path %XX stands for a byte.
 */
#define MOUNT_PARAMETER "hyperfork.mount="

struct agent_header {
	uint32_t type, size;
};

/* The agent may answer any request, at any point, with AGENT_ERROR, and then closes the connection. */
enum agent_frame {
	/* Empty. Answered with AGENT_DONE, holding AGENT_VERSION. */
	AGENT_PING = 1,

	/*
	 * Records, each ended by a NUL: "arg=WORD" (at least one), "env=NAME=VALUE", "cwd=PATH",
	 * "user=USER[:GROUP]", "tty=ROWS,COLUMNS" and "detach=". The client then sends AGENT_DATA as stdin,
	 * AGENT_SIGNAL and AGENT_RESIZE. The agent sends AGENT_DATA as stdout, AGENT_STDERR, and last
	 * AGENT_DONE with the exit status, or 128 plus the signal. A command that cannot start gives
	 * AGENT_ERROR. If the client goes, all that the command started is killed. With "detach=", AGENT_DONE
	 * holds 0 and comes at once, and the command's output goes to the console.
	 */
	AGENT_EXEC = 2,

	/* A path. The agent sends that file or tree as entries, then AGENT_DONE. The top link is followed. */
	AGENT_GET = 3,

	/*
	 * A path, a NUL and a name. The client sends entries, then AGENT_DONE, and the agent answers
	 * AGENT_DONE. The top entry becomes PATH, or PATH/NAME if PATH is a folder and NAME is not empty.
	 */
	AGENT_PUT = 4,

	/*
	 * The path of a Unix stream socket in the guest; one that starts with a NUL is abstract. The agent
	 * connects to it, sends one byte with the client's connection attached, and lets go of both. From
	 * then on the client talks to that program, which is the first to answer unless there is an
	 * AGENT_ERROR.
	 */
	AGENT_HAND_OVER = 5,

	/*
	 * 16 bits: a TCP port on the guest's loopback. The agent answers AGENT_READY, or AGENT_ERROR if one
	 * of this clone's hooks has failed. It connects only when the client sends a byte, which it drops.
	 * What the client sends after that, with no frames, goes to the server, and so does its shutdown.
	 * What the server sends comes as AGENT_DATA. When both have ended, and the console has no output
	 * queued, comes AGENT_DONE.
	 */
	AGENT_TUNNEL = 6,

	/* An older agent refuses the requests from here on with EOPNOTSUPP. */

	/* USER[:GROUP] and a NUL, and then as AGENT_PUT. All that it writes gets that owner. */
	AGENT_PUT_AS = 7,

	/* Empty. Answered with AGENT_DONE once the guest has written out its caches. */
	AGENT_SYNC = 8,

	/* Empty. Answered with AGENT_DONE, which tells that the folders of MOUNT_PARAMETER are mounted. */
	AGENT_CHECK_MOUNTS = 9,

	/* Empty. Has the agent check the date, as every request does, and nothing else. Then AGENT_DONE. */
	AGENT_CHECK_DATE = 10,

	AGENT_DATA = 16, /* an empty one ends stdin, or what a server sends */
	AGENT_STDERR = 17,
	AGENT_SIGNAL = 18, /* 32 bits: a signal for the command's process group */
	AGENT_RESIZE = 19, /* 16 bits each: rows, columns */

	/*
	 * A struct agent_entry, its path from the top with no leading slash, and for a link a NUL and the
	 * target. The top's own path is empty. A folder comes before what it holds, and a file's bytes follow
	 * its entry as AGENT_DATA.
	 */
	AGENT_ENTRY = 20,

	AGENT_DONE = 21,  /* 32 bits */
	AGENT_ERROR = 22, /* a 32-bit errno, and a line of text that names the cause */
	AGENT_READY = 23, /* empty */

	AGENT_DESCRIPTION = 24, /* a struct agent_process, and the command's words, each ended by a NUL */
	AGENT_READ = 25,        /* 32 bits: 0 for stdout, 1 for stderr */
	AGENT_WAIT = 26,        /* empty */
	AGENT_DROPPED = 27, /* 64 bits: how many bytes of output were no longer kept, and so are skipped */

	/*
	 * More requests. As AGENT_EXEC, but the process does not depend on the client. The agent answers at
	 * once with AGENT_DESCRIPTION, and AGENT_DONE with the pid. It keeps the process's latest output.
	 */
	AGENT_SPAWN = 32,

	/* Empty. The agent sends an AGENT_DESCRIPTION for each spawned process, then AGENT_DONE. */
	AGENT_PROCESSES = 33,

	/*
	 * 64 bits: a spawned process's id. The client then sends AGENT_DATA as stdin, AGENT_SIGNAL and
	 * AGENT_RESIZE, and ends with one of these:
	 * - AGENT_DONE. It is answered with AGENT_DONE, which holds the status or AGENT_RUNNING.
	 * - AGENT_WAIT. The agent sends all the output that it has kept and all that follows, and at the
	 *   process's end AGENT_DONE with its status.
	 * - AGENT_READ. The agent sends one frame of that stream's unread output, once there is some, or an
	 *   empty one at its end. The bytes count as read when the client goes on to send AGENT_DONE.
	 */
	AGENT_PROCESS = 34,

	/* These take a path, and then records that each begin with a NUL. The answer ends with AGENT_DONE. */
	AGENT_STAT = 35,   /* "follow=". Sends a struct agent_file as AGENT_DATA. */
	AGENT_LIST = 36,   /* Sends a folder's names as AGENT_DATA, each ended by a NUL. */
	AGENT_REMOVE = 37, /* "recursive=" */
	AGENT_MKDIR = 38,  /* "parents=", "exist_ok=", "mode=OCTAL", "user=USER[:GROUP]" */
};

struct agent_entry {
	uint32_t mode; /* of a file, a folder or a symbolic link, as stat(2) has it */
	uint32_t modified_ns;
	int64_t modified;
};

struct agent_file {
	struct agent_entry entry;
	uint64_t size;
	uint32_t user, group;
};

enum { AGENT_RUNNING = -1 };

struct agent_process {
	uint64_t id;         /* random, and the same in a clone */
	uint64_t started_ns; /* since the guest booted */
	uint32_t pid;
	int32_t status; /* as for AGENT_EXEC, or AGENT_RUNNING */
	uint32_t has_terminal, reserved;
};
