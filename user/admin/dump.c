/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The log's records, for people. */
#include "fs/fs.h"

struct dump {
	struct famfs *fs;
	uint64_t from;
	famfs_record_fn *callback;
	void *context;
	int stopped;
	uint32_t slot_index;
	struct slot slot;
};

static int dump_frame(void *context, const struct media_frame *header, const uint8_t *records,
		      size_t length)
{
	struct dump *dump = context;

	if (header->position < dump->from)
		return 0;
	if (header->slot + 1U != dump->slot_index &&
	    header->slot < dump->fs->volume.super.slot_count)
		hosts_read_slot(&dump->fs->hosts, header->slot, &dump->slot);
	dump->slot_index = header->slot + 1U;
	while (length) {
		char text[FAMFS_TARGET_MAX + 1], detail[1024];
		struct record r;
		const int used = record_decode(records, length, &r);

		if (used < 0)
			return used;
		if (record_has_text(&r))
			*(char *)mempcpy(text, r.tail, r.tail_length) = '\0';
		record_describe(&r, detail, sizeof(detail));
		dump->stopped = dump->callback(
			dump->context,
			&(struct famfs_record){
				.position = header->position,
				.time = header->time,
				.host = header->flags & FRAME_CHECKPOINT ? "checkpoint"
									 : dump->slot.name,
				.kind = record_kind(&r),
				.name = record_has_text(&r) && r.tail_length ? text : NULL,
				.detail = detail,
				.id = r.id,
				.dir = r.flags & NODE_NAMELESS ? 0 : r.dir,
			});
		if (dump->stopped)
			return -EINTR;
		records += used;
		length -= (size_t)used;
	}
	dump->from = header->position + frame_lines(header->length);
	return 0;
}

/* Goes on from a position whose frame is still there; the chain is taken from that frame. */
static int resume(struct log *log, struct dump *dump, uint64_t end)
{
	struct media_frame header;
	int err = log_find_generation(log->volume, dump->from, &log->generation);

	if (err)
		return err;
	log->position = dump->from;
	if (!log_read_frame(log, 0, dump->from, log->generation.end, &header) ||
	    !log_read_frame(log, 1, dump->from, log->generation.end, &header))
		log->chain = header.chain;
	return log_follow(log, end, dump_frame, dump);
}

int famfs_read_log(struct famfs *fs, uint64_t *position, famfs_record_fn *callback, void *context)
{
	struct dump dump = {
		.fs = fs, .from = *position, .callback = callback, .context = context
	};
	struct log log = { .volume = &fs->volume };
	uint64_t end, tried = 0;
	int err = fs_check(fs);

	/* A failure is damage only if no writer has moved on meanwhile. */
	for (int last = 0; !err && !(err = log_end(&log, false, &end)) && dump.from < end;
	     tried = end) {
		if (last && end == tried) {
			err = last;
			break;
		}
		log_free(&log);
		last = resume(&log, &dump, end);
		if (last && !dump.stopped)
			last = log_load(&log, end, dump_frame, &dump);
		if (!last)
			dump.from = end;
		if (!last || dump.stopped || last != -EUCLEAN) {
			err = last;
			break;
		}
	}
	log_free(&log);
	*position = dump.from;
	return dump.stopped ?: err;
}
