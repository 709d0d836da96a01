/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The log's records, for people. */
#include <stdio.h>

#include "fs/fs.h"

struct dump {
	struct famfs *fs;
	uint64_t from;
	famfs_record_fn *callback;
	void *context;
	int stopped;
	const struct log *log;
	uint32_t writer; /* 1 + the slot and key of `slot` */
	struct slot slot;
};

static int dump_frame(void *context, const struct media_frame *header, const uint8_t *records,
		      size_t length)
{
	const uint32_t writer = 1U + ((uint32_t)frame_key(header) << 8 | header->slot);
	struct dump *dump = context;

	if (header->position < dump->from)
		return 0;
	if (writer != dump->writer) {
		/* Format 1 has no key in a frame, and gave no slot away. */
		const struct super *super = &dump->fs->volume.super;

		if (header->slot < super->slot_count)
			hosts_read_slot(&dump->fs->hosts, header->slot, &dump->slot);
		if (header->slot >= super->slot_count ||
		    (!is_format1(super) && (uint16_t)dump->slot.key != frame_key(header)))
			snprintf(dump->slot.name, sizeof(dump->slot.name), "#%u", header->slot);
	}
	dump->writer = writer;
	while (length) {
		char text[FAMFS_TARGET_MAX + 1], detail[1024];
		struct record r;
		const int used = record_decode(records, length, &r);

		if (used < 0)
			return used;
		if (record_has_text(&r))
			*(char *)mempcpy(text, r.tail, strnlen(r.tail, r.tail_length)) = '\0';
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
	/* A checkpoint is handed over whole, or again. */
	if (!(header->flags & FRAME_CHECKPOINT))
		dump->from = dump->log->position + dump->log->frame.count / LINE;
	return 0;
}

/* Goes on from a position whose frame is still there; the chain is taken from that frame. */
static int resume(struct log *log, struct dump *dump, const struct log_end *from, uint64_t end)
{
	struct media_frame header;
	int err;

	log_free(log);
	log->begun.length = 0;
	log->position = from->position;
	err = log_find_generation(log->hosts->volume, from, &log->generation);
	for (uint32_t copy = 0; copy < COPIES && !err; copy++)
		if (!log_read_frame(log, copy, generation_line(&log->generation, log->position),
				    UINT64_MAX, &header) &&
		    header.position == log->position && !(header.flags & FRAME_REST)) {
			log->chain = header.chain;
			return log_follow(log, end, dump_frame, dump);
		}
	return err ?: refuse(ESTALE);
}

static int dump_to(struct log *log, struct dump *dump, const struct log_end *end)
{
	const struct volume *volume = log->hosts->volume;
	struct log_end from = *end;
	struct desks desks = { 0 };
	int err;

	from.position = dump->from;
	err = resume(log, dump, &from, end->position);
	/* The generation before stays until the next checkpoint, and some desk still names it. */
	if (err && dump->from && !is_format1(&volume->super))
		desks_read(log->hosts, DESK_TURN, SCAN_ALL, &desks);
	for (uint32_t i = 0; i < desks.count && err && !dump->stopped; i++) {
		from.position = dump->from;
		for (uint32_t copy = 0; copy < COPIES; copy++)
			from.root[copy] = offset_unpack(desks_highest(
				&desks, i, TURN_ROOTS + (end->parity ? 0 : COPIES) + copy));
		err = resume(log, dump, &from, end->position);
	}
	if (err && !dump->stopped) {
		log_free(log);
		err = log_find_generation(volume, end, &log->generation)
			      ?: log_load(log, end->position, dump_frame, dump);
	}
	if (!err)
		dump->from = log_settled(log);
	return err;
}

int famfs_read_log(struct famfs *fs, uint64_t *position, famfs_record_fn *callback, void *context)
{
	struct log log = { .hosts = &fs->hosts };
	struct dump dump = {
		.fs = fs, .from = *position, .callback = callback, .context = context, .log = &log
	};
	struct log_end end;
	int err = fs_check(fs) ?: fs_find_end(fs, &end);

	while (!err && dump.from < end.position &&
	       ((err = dump_to(&log, &dump, &end)) == -EUCLEAN || err == -ESTALE)) {
		const struct last_error cause = error_save(err);
		const uint64_t tried = end.position;

		/* It is damage only if no writer has moved on meanwhile. */
		err = fs_find_end(fs, &end) ?: end.position == tried ? error_restore(&cause) : 0;
	}
	log_free(&log);
	*position = dump.from;
	return dump.stopped ?: err;
}
