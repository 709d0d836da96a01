/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The bytes in the pool, and nothing else. docs/format.md describes them. */
#ifndef FAMFS_MEDIA_H
#define FAMFS_MEDIA_H

#include "base/base.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");

#define MEDIA __attribute__((packed))
#define CHECK_SIZE(type, size) _Static_assert(sizeof(struct type) == (size), #type)
#define CHECK_AT(type, field, at) _Static_assert(offsetof(struct type, field) == (at), #field)

#define FORMAT_MAGIC "famfs\0\x8d\x1a"
#define FORMAT_VERSION 1
#define UPSTREAM_MAGIC UINT64_C(0x87b282ff)

#define COMPATIBLE_COHERENT 0x1U
#define INCOMPATIBLE_KNOWN 0x0U

/* Two sides, each with a superblock, a head and two roots. Then the host table. */
#define COPIES 2U
#define SIDE_SIZE (256 * KIB)
#define ROOT_SIZE (124 * KIB)
#define SUPER_AT(copy) ((copy)*SIDE_SIZE)
#define HEAD_AT(copy) (SUPER_AT(copy) + PAGE)
#define ROOT_AT(copy, generation) (SUPER_AT(copy) + 2 * PAGE + ((generation)&1) * ROOT_SIZE)
#define SLOTS_MAX 256U
#define EVICTION_AT(slot) (COPIES * SIDE_SIZE + (slot)*LINE)
#define SLOTS_START EVICTION_AT(SLOTS_MAX)
#define SLOT_SIZE_SMALL (4 * KIB)
#define SLOT_SIZE_LARGE (16 * KIB)
#define SPARE_AT(slot_size) (SLOTS_START + SLOTS_MAX * (slot_size))

/* The lock of mkfs, behind the first head. A cell has three lines; nothing else reads them. */
#define FORMAT_CELLS_AT (HEAD_AT(0) + LINE)
#define FORMAT_CELLS 20U
#define CELL_RACE 0
#define CELL_DOOR 64
#define CELL_FLAG 128
#define CELL_SIZE 192
#define CELL_MARK UINT64_C(0x9c6b6d8d) /* in the high half of a shut door or a raised flag */

/* The root directory is id 1, and every other id is a position. */
#define FIRST_POSITION 2
#define POSITION_MAX ((UINT64_C(1) << 47) - 1)
#define HEAD_ALONE (POSITION_MAX + 1) /* its writer could not reach the other head */
/* Stands for the log's own space in extend and cut records. */
#define METADATA_ID 0

struct media_super {
	uint8_t magic[8];
	uint64_t sum; /* of all that follows */
	uint32_t version;
	uint32_t compatible, incompatible;
	uint16_t slot_count;
	uint16_t reserved0;
	uint8_t uuid[16];
	uint64_t pool_size;
	uint64_t data_start;
	uint64_t slot_size;
	uint64_t log_size;
	int64_t time;
	uint64_t formatter; /* that host's key */
	uint8_t reserved1[32];
	char label[64];
} MEDIA;
CHECK_AT(media_super, version, 16);
CHECK_AT(media_super, uuid, 32);
CHECK_AT(media_super, slot_size, 64);
CHECK_AT(media_super, label, 128);
CHECK_SIZE(media_super, 192);

/* Offsets in a slot. All but the name and its sum are words. */
#define SLOT_RACE 0 /* this line and the next have many writers */
#define SLOT_DOOR 64
#define SLOT_KEY 128
#define SLOT_NAME_SUM 136
#define SLOT_NAME 192
#define SLOT_LOCK 256
#define SLOT_BOOT 264
#define SLOT_KERNEL 272 /* the first release leaves it as it is */
#define SLOT_BEAT 320
#define SLOT_SEATS_USED 328
#define SLOT_KEY_AGAIN 336
#define SLOT_SEATS 384

#define SEAT_OWNER 0
#define SEAT_LOW 8
#define SEAT_HIGH 16
#define SEAT_SIZE 32
#define SEATS_MAX 4096U

enum door {
	DOOR_OPEN,
	DOOR_SHUT
};
/* In a lock word's low bits; the others count attempts. */
enum lock_state {
	LOCK_IDLE,
	LOCK_ACTIVE,
	LOCK_STARVING,
	LOCK_STATE_MASK
};

struct media_extent {
	uint64_t offset;
	uint32_t pages;
	uint16_t device;
	uint16_t reserved;
} MEDIA;
CHECK_SIZE(media_extent, 16);

/* Followed by the extents of copy 0, then those of copy 1. */
struct media_root {
	uint64_t sum; /* of all that follows, extents included */
	uint64_t generation;
	uint64_t start;			       /* the position of its first line */
	uint64_t log_start;		       /* where the checkpoint ends */
	uint64_t chain;			       /* the sum of the checkpoint's last frame */
	uint64_t previous_end, previous_chain; /* the state that it equals; 0 if none */
	uint32_t extent_count[COPIES];
} MEDIA;
CHECK_AT(media_root, extent_count, 56);
CHECK_SIZE(media_root, 64);
#define ROOT_EXTENTS_MAX ((ROOT_SIZE - sizeof(struct media_root)) / sizeof(struct media_extent))

#define FRAME_CHECKPOINT 0x1U
#define FRAME_MAX (16 * MIB)

/* A transaction, or a part of a checkpoint. Records follow, then zeros to the end of the line. */
struct media_frame {
	uint64_t sum;	/* of all that follows, to the end of the last line */
	uint64_t chain; /* the sum of the frame before */
	uint64_t position;
	int64_t time;
	uint32_t length; /* with this header, without the zeros */
	uint16_t slot;
	uint16_t flags;
} MEDIA;
CHECK_AT(media_frame, length, 32);
CHECK_SIZE(media_frame, 40);

enum record_type {
	RECORD_NODE = 1,
	RECORD_LINK,
	RECORD_UNLINK,
	RECORD_EXCHANGE,
	RECORD_ATTR,
	RECORD_CONTENT,
	RECORD_EXTEND,
	RECORD_CUT,
	RECORD_SWAP,
	RECORD_TARGET,
	RECORD_SUMS,
	RECORD_CLAIM,
	RECORD_FREE,
	RECORD_PIECE,
	RECORD_ORIGIN,
	RECORD_PRESENT,
	RECORD_FETCHING,
	RECORD_TYPES,
};

struct media_record {
	uint8_t type;
	uint8_t flags;
	uint16_t length; /* with this header */
} MEDIA;
CHECK_SIZE(media_record, 4);

#define NODE_HAS_EXTENT 0x1U /* after the name */
#define NODE_HAS_SUM 0x2U    /* after that */
#define NODE_NAMELESS 0x4U   /* `dir` is the position of its removal, or 0 for a draft */

struct media_node {
	struct media_record head;
	uint16_t mode;
	uint16_t name_length;
	uint64_t id, dir, size;
	int64_t mtime, ctime;
	uint64_t born; /* since when it has had space without a break */
	uint32_t uid, gid, version;
} MEDIA;
CHECK_AT(media_node, id, 8);
CHECK_AT(media_node, uid, 56);
CHECK_SIZE(media_node, 68);

/* Unlink; target, with the text. */
struct media_id {
	struct media_record head;
	uint64_t id;
} MEDIA;
CHECK_SIZE(media_id, 12);

/* With the name. */
struct media_link {
	struct media_record head;
	uint64_t id, dir;
} MEDIA;
CHECK_SIZE(media_link, 20);

struct media_exchange {
	struct media_record head;
	uint64_t id, other;
} MEDIA;
CHECK_SIZE(media_exchange, 20);

struct media_attr {
	struct media_record head;
	uint32_t mode;
	uint64_t id;
	int64_t mtime;
	uint32_t uid, gid;
} MEDIA;
CHECK_SIZE(media_attr, 32);

struct media_content {
	struct media_record head;
	uint64_t id, size;
	int64_t mtime;
} MEDIA;
CHECK_SIZE(media_content, 28);

/* Extend, with extents; sums, with one for each chunk. */
struct media_list {
	struct media_record head;
	uint64_t id;
	uint64_t offset; /* in the file */
} MEDIA;
CHECK_SIZE(media_list, 20);

/* A line long, as it makes an id. */
struct media_cut {
	struct media_record head;
	uint64_t id;
	uint64_t other;	 /* the piece that gets the space */
	uint64_t offset; /* from which on it is cut */
	uint64_t born;
	uint8_t reserved[28];
} MEDIA;
CHECK_SIZE(media_cut, LINE);

struct media_swap {
	struct media_record head;
	uint64_t id;
	uint64_t other; /* a draft, which becomes a piece */
	uint64_t offset;
} MEDIA;
CHECK_SIZE(media_swap, 28);

#define CLAIM_HOLD 0x1U
#define CLAIM_WRITE 0x2U
#define CLAIM_GROW 0x4U
#define CLAIM_SHARED 0x8U
#define CLAIM_EXCLUSIVE 0x10U
#define CLAIM_FILL 0x20U
#define CLAIM_ALL 0x3fU

struct media_claim {
	struct media_record head;
	uint32_t bits;
	uint64_t id, owner;
} MEDIA;
CHECK_SIZE(media_claim, 24);

struct media_piece {
	struct media_record head;
	uint64_t id;
	uint64_t other; /* the file that it was cut from */
	uint64_t born, died;
} MEDIA;
CHECK_SIZE(media_piece, 36);

/* With the path. */
struct media_origin {
	struct media_record head;
	uint64_t id;
	int64_t mtime, ctime; /* the origin's */
	uint64_t born;	      /* the time of the last fill */
	uint32_t uid, gid;    /* who added it */
} MEDIA;
CHECK_SIZE(media_origin, 44);

/* Present, perhaps with a bit for each page; fetching. */
struct media_range {
	struct media_record head;
	uint64_t id, offset, length;
} MEDIA;
CHECK_SIZE(media_range, 28);

#endif
