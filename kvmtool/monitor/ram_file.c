#include "monitor/ram_file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "core/pagemap.h"
#include "monitor/monitor.h"

/*
 * On a full tmpfs the monitor dies of SIGBUS if it touches a hole in the saved file, so holes are covered
 * while this much space is left.
 */
#define LOW_SPACE (4 * MIB)

int ram_file_adopt(struct ram *ram, int fd, uint64_t start, struct error *error)
{
	struct statfs system;

	ram->file.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (ram->file.fd < 0 || fstatfs(fd, &system) < 0)
		return fail_errno(error, "cannot keep the saved file open");
	ram->file.is_open = true;
	ram->file.has_holes_in_memory = system.f_type == TMPFS_MAGIC && system.f_blocks;
	ram->file.start = start;
	return 0;
}

void ram_file_close(struct ram *ram)
{
	if (ram->file.is_open)
		close(ram->file.fd);
	ram->file.is_open = false;
}

static int map_zeroes(uint8_t *start, const uint8_t *end)
{
	if (start == end)
		return 0;
	if (mmap(start, end - start, PROT_READ | PROT_WRITE,
	         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) == MAP_FAILED)
		return -1;
	madvise(start, end - start, MADV_DONTDUMP);
	return 0;
}

/* The host may have made a hole again under a page that the guest has written, so those pages are spared. */
static int cover_hole(int pagemap, uint8_t *start, const uint8_t *end)
{
	uint64_t entries[HUGE_PAGE_SIZE / GUEST_PAGE];

	for (uint8_t *page = start; page < end;) {
		const size_t count = pagemap_read(pagemap, page, entries,
		                                  MIN((end - page) / host_page(), ARRAY_SIZE(entries)));

		if (!count)
			return -1;
		for (size_t i = 0; i < count; i++, page += host_page()) {
			if (!pagemap_is_private(entries[i]))
				continue;
			if (map_zeroes(start, page) < 0)
				return -1;
			start = page + host_page();
		}
	}
	return map_zeroes(start, end);
}

/* The vCPUs must be parked. */
static int cover_holes(struct ram *ram, int pagemap)
{
	const off_t start = (off_t)ram->file.start, end = start + (off_t)ram_size(ram);
	uint8_t *host = ram->regions[0].host;

	for (off_t hole, data = start; data < end;) {
		hole = lseek(ram->file.fd, data, SEEK_HOLE);
		if (hole < 0 || hole >= end)
			return hole < 0 ? -1 : 0;
		data = lseek(ram->file.fd, hole, SEEK_DATA);
		data = data < 0 ? end : MIN(data, end);
		if (cover_hole(pagemap, host + (hole - start), host + (data - start)) < 0)
			return -1;
	}
	return 0;
}

static bool is_cut_short(const struct ram *ram)
{
	struct stat file;

	return fstat(ram->file.fd, &file) == 0 && (uint64_t)file.st_size < ram->file.start + ram_size(ram);
}

static bool is_short_of_space(const struct ram *ram)
{
	struct statfs system;

	return ram->file.has_holes_in_memory && fstatfs(ram->file.fd, &system) == 0 &&
	       system.f_bavail * system.f_bsize < LOW_SPACE;
}

static void end_if_cut_short(struct monitor *monitor)
{
	if (is_cut_short(&monitor->vm.ram))
		monitor_end(
			monitor, EXIT_VCPU_FAILURE,
			"the saved file that holds its RAM was truncated; replace such a file with mv or lkvm save");
}

bool ram_file_explain_fault(struct monitor *monitor)
{
	if (!monitor->vm.ram.file.is_open)
		return false;
	end_if_cut_short(monitor);
	if (!is_short_of_space(&monitor->vm.ram))
		return monitor->process.ending.at;
	monitor->vm.ram.file.next_check = 0;
	vcpus_hold(monitor, HOLD_REMAPPING);
	loop_wake(&monitor->process.loop);
	return true;
}

void ram_file_watch(struct monitor *monitor)
{
	struct ram *ram = &monitor->vm.ram;
	int pagemap;

	if (!ram->file.is_open || now_ns() < ram->file.next_check)
		return;
	ram->file.next_check = now_ns() + RAM_FILE_CHECK_MS * (NS_PER_SECOND / 1000);
	end_if_cut_short(monitor);
	if (monitor->process.ending.at ||
	    !(monitor->process.threads.holds & HOLD_REMAPPING || is_short_of_space(ram)))
		return;
	vcpus_hold(monitor, HOLD_REMAPPING);
	vcpus_await_parked(monitor);
	pagemap = member_open_pagemap(&monitor->member);
	if (cover_holes(ram, pagemap) < 0)
		monitor_end(
			monitor, EXIT_VCPU_FAILURE,
			"the tmpfs that holds its saved file is full; make room there, or restore from elsewhere");
	fd_close(&pagemap);
	ram->file.has_holes_in_memory = false;
	vcpus_release(monitor, HOLD_REMAPPING);
}
