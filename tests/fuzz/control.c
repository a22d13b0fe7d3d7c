/*
 * The control protocol. After a first byte that is even, an input is the host's steps against a VM, and the
 * guest's offers. After an odd one it is what a VM answers to a client.
 */
#include <sys/socket.h>

#include "client/control.h"
#include "stage.h"

static void hear_replies(struct feed *input)
{
	struct client client = { .name = "vm" };
	struct error error = { 0 };
	int32_t state;
	int ends[2];

	require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
	require(send(ends[1], input->bytes, input->size, 0) >= 0 && shutdown(ends[1], SHUT_WR) == 0);
	client.fd = ends[0];
	json_decref(client_call(&client, json_object(), &error));
	client_change_state(&client, MESSAGE_PAUSE, &state, &error);
	client_close(&client);
}

void fuzz_one(struct feed *input)
{
	uint8_t choice = input8(input);
	struct boot_config config;

	if (choice & 1) {
		hear_replies(input);
		return;
	}
	stage_prepare(&config);
	stage_add_devices(&config.virtio, choice & 2 ? COW | BALLOON | HVC : 0);
	stage_run(&config, (struct script){ *input, DO_OFFER + 1, NULL });
}
