/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Committing a transaction, as frames that each fit a stage and lie in one piece. */
#include "log/log.h"

#define HEADER sizeof(struct media_frame)

struct media_frame log_stamp(const struct hosts *hosts, int64_t time)
{
	return (struct media_frame){ .time = time,
				     .slot = (uint8_t)hosts->slot,
				     .key_low = (uint8_t)hosts->identity.key,
				     .key_high = (uint8_t)(hosts->identity.key >> 8) };
}

/* Where a frame at `position` goes, and its length if `left` bytes of records remain. */
static struct media_pair home_for(const struct log *log, uint64_t position, size_t left)
{
	const struct generation *g = &log->generation;
	struct media_pair home = generation_pair(g, generation_line(g, position));

	home.length = min_u64(min_u64(home.length, stage_room(&log->hosts->volume->super)),
			      HEADER + left);
	return home;
}

bool log_has_room_for(const struct log *log, size_t length)
{
	uint64_t position = log->position;

	while (length && position < log->generation.end) {
		const uint64_t frame = home_for(log, position, length).length;

		position += frame_lines(frame);
		length -= frame - HEADER;
	}
	return position < log->generation.end;
}

int log_append(struct log *log, struct turn *turn, const byte_array *records, int64_t time)
{
	const struct media_pair root = generation_pair(&log->generation, 0);
	struct media_frame header = log_stamp(log->hosts, time);
	struct offer offer;

	header.sum = log->chain;
	for (size_t done = 0; done < records->count; done += header.length - HEADER) {
		const uint64_t position =
			done ? header.position + frame_lines(header.length) : log->position;
		const struct media_pair home = home_for(log, position, records->count - done);
		int err;

		if (done)
			turn_pulse(turn);
		header.chain = header.sum;
		header.position = position;
		header.length = (uint32_t)home.length;
		header.flags = (done ? FRAME_REST : 0) |
			       (done + header.length - HEADER < records->count ? FRAME_MORE : 0);
		memcpy(offer.frame + HEADER, records->at + done, header.length - HEADER);
		frame_seal(log->hosts->volume->super.seed, &header, offer.frame);
		offer.head = (struct media_offer){
			.done = (position + frame_lines(header.length)) | turn->end.parity,
			.home = { home.offset[0], home.offset[1] },
			.root = { root.offset[0], root.offset[1] },
		};
		err = turn_offer(turn, &offer);
		if (err)
			return err;
	}
	log->position = header.position + frame_lines(header.length);
	log->chain = header.sum;
	log->begun.length = 0;
	return 0;
}

/* The frame has no home, so a host that finishes it late writes nothing but its old desk. */
int log_move_to(struct log *log, struct turn *turn, uint32_t device)
{
	struct media_frame header = log_stamp(log->hosts, machine_time());
	struct offer offer = { .head = { .done = (log->position + 1) |
						 (turn->end.parity ^ DONE_PARITY),
					 .root = { device_start(device), device_start(device) } } };

	header.chain = log->chain;
	header.position = log->position;
	header.length = LINE;
	header.flags = FRAME_SWITCH;
	frame_seal(log->hosts->volume->super.seed, &header, offer.frame);
	return turn_offer(turn, &offer);
}
