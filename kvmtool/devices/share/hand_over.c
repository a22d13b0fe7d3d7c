#include "devices/share/hand_over.h"

#include <search.h>
#include <stdlib.h>

#include "devices/share/fid.h"

#define NO_NODE UINT32_MAX

/* The source is paused while they are saved. */
enum { MOST_NAMES = 16384 };

/* Nodes refer to each other by their places in `nodes`. The first is the top. */
struct job {
	struct session *session;
	struct archive *archive;
	uint32_t count;
	struct node **nodes;
};

static void lack_memory(const struct job *job)
{
	archive_fail(job->archive, "there is no memory for a shared folder's names; free some");
}

/* A node's `index` may be left from another time, so it counts only if the list agrees. */
static void list_with_parents(struct job *job, struct node *node)
{
	for (; node && !(node->index < job->count && job->nodes[node->index] == node); node = node->parent) {
		node->index = job->count;
		job->nodes[job->count++] = node;
	}
}

static void list_nodes_of(const void *entry, VISIT visit, void *job)
{
	if (visit == postorder || visit == leaf)
		list_with_parents(job, (*(struct fid *const *)entry)->node);
}

static struct node *archive_link(const struct job *job, const struct node *node)
{
	uint32_t index = node ? node->index : NO_NODE;

	archive_field(job->archive, index);
	return index < job->count && !job->archive->failed ? job->nodes[index] : NULL;
}

static void archive_node(const struct job *job, uint32_t index)
{
	struct archive *archive = job->archive;
	struct node **node = &job->nodes[index];
	char name[NAME_MAX + 1];

	if (index)
		archive_text(archive, archive->loading ? name : (*node)->name, sizeof(name));
	if (index && archive->loading && !(*node = tree_add_loose(&job->session->tree, name))) {
		lack_memory(job);
		return;
	}
	archive_field(archive, (*node)->identity);
	archive_field(archive, (*node)->type);
	archive_bool(archive, &(*node)->sealed);
}

static void archive_nodes(const struct job *job)
{
	for (uint32_t i = 0; i < job->count && !job->archive->failed; i++)
		archive_node(job, i);
	for (uint32_t i = 1; i < job->count && !job->archive->failed; i++) {
		struct node *parent = archive_link(job, job->nodes[i]->parent);

		if (job->archive->loading && parent && node_place(job->nodes[i], parent) < 0)
			lack_memory(job);
	}
}

static void archive_fid(const struct job *job, struct fid *fid)
{
	bool is_open = fid->fd >= 0;

	archive_field(job->archive, fid->number);
	archive_field(job->archive, fid->user);
	fid->node = archive_link(job, fid->node) ?: fid->node;
	archive_bool(job->archive, &is_open);
	if (!is_open)
		return;
	archive_descriptor(job->archive, &fid->fd);
	archive_field(job->archive, fid->flags);
	archive_field(job->archive, fid->forks);
}

static void save_fid(const void *entry, VISIT visit, void *job)
{
	if (visit == postorder || visit == leaf)
		archive_fid(job, *(struct fid *const *)entry);
}

static void load_fid(const struct job *job)
{
	struct fid loaded = { .fd = -1 }, *fid;

	archive_fid(job, &loaded);
	if (!archive_expect(job->archive, loaded.node, "name in a shared folder"))
		return;
	if (fid_add(job->session, loaded.number, loaded.user, loaded.node) < 0) {
		lack_memory(job);
	} else if (loaded.fd >= 0) {
		fid = fid_find(job->session, loaded.number);
		fid_set_open(job->session, fid, loaded.fd, loaded.flags);
		fid->forks = loaded.forks;
	}
}

static void archive_fids(struct job *job)
{
	size_t count = job->session->fid_count;

	archive_field(job->archive, count);
	if (!job->archive->loading)
		twalk_r(job->session->fids, save_fid, job);
	for (; job->archive->loading && count && !job->archive->failed; count--)
		load_fid(job);
}

void session_hand_over(struct session *session, struct archive *archive)
{
	struct job job = { .session = session, .archive = archive };
	size_t room = session->tree.count + 1;

	if (room > MOST_NAMES || session->fid_count > MOST_NAMES || session->owners.count > MOST_NAMES)
		archive_fail(archive, "its guest knows over %d names in a shared folder", MOST_NAMES);
	archive_field(archive, room);
	if (archive->failed || !(job.nodes = calloc(room, sizeof(struct node *)))) {
		lack_memory(&job);
		return;
	}
	list_with_parents(&job, &session->tree.top);
	twalk_r(session->fids, list_nodes_of, &job);
	archive_field(archive, job.count);
	archive_expect(archive, job.count <= room, "number of names in a shared folder");
	archive_field(archive, session->message_size);
	archive_field(archive, session->forks);
	archive_nodes(&job);
	archive_fids(&job);
	owners_hand_over(session, archive);
	/* From here on a node is held by its fids and its children. */
	for (uint32_t i = 1; archive->loading && !archive->failed && i < job.count; i++)
		node_release(&session->tree, job.nodes[i]);
	free(job.nodes);
}
