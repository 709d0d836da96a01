/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The bytes in the pool, and nothing else. docs/format.md describes them. */
#ifndef FAMFS_MEDIA_H
#define FAMFS_MEDIA_H

#include "base/spans.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");

#define MEDIA __attribute__((packed))
#define CHECK_SIZE(type, size) _Static_assert(sizeof(struct type) == (size), #type)
#define CHECK_AT(type, field, at) _Static_assert(offsetof(struct type, field) == (at), #field)

#define FORMAT_MAGIC "famfs\0\x8d\x1a"
#define FORMAT_VERSION 2
#define UPSTREAM_MAGIC UINT64_C(0x87b282ff)

#define COMPATIBLE_COHERENT 0x1U
#define INCOMPATIBLE_CONVERTING 0x1U /* in format 1: keeps the first release out */

#define COPIES 2U
#define SIDE_SIZE (256 * KIB)
#define SUPER_AT(copy) ((copy)*SIDE_SIZE)

/* The host table has four rows, each with a place for every slot. The last two may lie apart. */
enum row {
	ROW_SLOT,
	ROW_DESK,
	ROW_PINS,
	ROW_DESK_AGAIN,
	ROWS
};
#define SLOTS_MAX 256U /* in format 1 */
#define DESKS_MAX 64U
#define SLOTS_START (SUPER_AT(1) + PAGE)
#define SLOT_SIZE_SMALL (4 * KIB)
#define SLOT_SIZE_LARGE (16 * KIB)

/* Of format 1, as far as the host table's code needs it. The rest is in format1/. */
#define FORMAT1_EVICTION_AT(slot) (COPIES * SIDE_SIZE + (slot)*LINE)
#define FORMAT1_SLOTS_START FORMAT1_EVICTION_AT(SLOTS_MAX)
#define FORMAT1_ROOTS_AT(copy) (SUPER_AT(copy) + 2 * PAGE)
/* In a converted pool, the start of each place is left to a late host of the first release. */
#define CONVERTED_INSET 512U

/* The lock of mkfs and of conversion. A cell has three lines; nothing else reads them. */
#define FORMAT_CELLS_AT (PAGE + LINE)
#define FORMAT_CELLS 20U
#define CELL_RACE 0
#define CELL_DOOR 64
#define CELL_FLAG 128
#define CELL_SIZE 192
#define CELL_MARK UINT64_C(0x9c6b6d8d) /* in the high half of a shut door or a raised flag */

/* The root directory is id 1, and every other id is a position. */
#define FIRST_POSITION 2
#define POSITION_MAX ((UINT64_C(1) << 47) - 1)
/* Stands for the log's own space in extend and cut records. */
#define METADATA_ID 0
/* And this for the table of uses. */
#define USES_ID (POSITION_MAX + 1)
/* And this for the space of the log's second copy, on another device. */
#define MIRROR_ID (POSITION_MAX + 2)

struct media_super {
	uint8_t magic[8];
	uint64_t sum; /* of all that follows */
	uint32_t version;
	uint32_t compatible, incompatible;
	uint16_t slot_count;
	uint16_t inset;
	uint8_t uuid[16];
	uint64_t pool_size;
	uint64_t data_start;
	uint64_t slot_size;
	uint64_t log_size;
	int64_t time;
	uint64_t formatter; /* that host's key */
	uint64_t near_rows, far_rows;
	uint8_t reserved[16];
	char label[64];
} MEDIA;
CHECK_AT(media_super, version, 16);
CHECK_AT(media_super, uuid, 32);
CHECK_AT(media_super, slot_size, 64);
CHECK_AT(media_super, label, 128);
CHECK_SIZE(media_super, 192);

/*
 * Behind all three superblocks of each device, once the pool has grown: which devices there are.
 * The one with the highest epoch counts.
 */
#define ROSTER_BEHIND(super_at) ((super_at) + 4 * LINE)
#define ROSTER_AT(copy) ROSTER_BEHIND(SUPER_AT(copy))
#define ROSTER_MAGIC "famfsdev"

struct media_roster {
	uint64_t sum; /* of all that follows, with the seed 0 */
	uint8_t magic[8];
	uint64_t seed; /* the pool's */
	uint64_t epoch;
	uint64_t token; /* of the device that has this copy */
	uint8_t self, hub;
	uint8_t leaving; /* 1 + a device that is being removed, and is or was the hub; or 0 */
	uint8_t reserved[13];
	uint64_t node; /* of the file that had this copy, as its writer saw it; tells a backup */
	struct media_member {
		uint64_t token; /* 0 if there is no device of this number */
		uint64_t size;
		char path[200]; /* at which it was added, if that fits */
	} MEDIA members[FAMFS_DEVICE_NUMBERS];
	uint8_t padding[40];
} MEDIA;
CHECK_AT(media_roster, members, LINE);
CHECK_SIZE(media_roster, 59 * LINE);

/* Offsets in a slot. All but the name and its sum are words. */
#define SLOT_RACE 0 /* this line and the next have many writers */
#define SLOT_DOOR 64
#define SLOT_KEY 128
#define SLOT_NAME_SUM 136
#define SLOT_NAME 192
#define SLOT_BOOT 264
#define SLOT_KERNEL 272
#define SLOT_MISSING 280 /* a bit for each device that the host can't reach */
#define SLOT_BEAT 320
#define SLOT_SEATS_USED 328
#define SLOT_KEY_AGAIN 336
#define SLOT_SEATS 384

#define SEAT_OWNER 0
#define SEAT_LOW 8
#define SEAT_HIGH 16
#define SEAT_TERMS 24 /* the features that it understands, and above them its promises */
#define SEAT_SIZE 32
#define SEATS_MAX 4096U
#define TERMS_RESET_SHIFT 32 /* both in seconds */
#define TERMS_LEASE_SHIFT 44

enum door {
	DOOR_UNUSED,
	DOOR_SHUT,
	DOOR_VACANT,
};

/* In the row of pins: three words that other hosts write too, and then a filter for each seat. */
#define PINS_EVICTION 0
#define PINS_TENANT 64	 /* the boot that has won the slot, or may have; or 0 */
#define PINS_ENTRANT 128 /* the last boot that tried to become the tenant */
#define PINS_FILTERS 192
#define WIDE_FILTERS 8U /* the first seats share half of the room */
#define FILTER_WORDS_MAX 128U
#define FILTER_WORD_BITS 48U

/* The words of a desk's first line, and of its second. Two stages follow. */
enum turn_word {
	TURN_BALLOT, /* ballot << 3 | the stage of the last offer << 2 | enum turn_state */
	TURN_PULSE,  /* a count << 2 | how much patience it asks for */
	TURN_DONE,   /* a position, and DONE_PARITY */
	TURN_ROOTS,  /* both copies for parity 0, then for parity 1 */
	TURN_WORDS = TURN_ROOTS + 2 * COPIES
};
enum ticket_word {
	TICKET_NUMBER, /* number << 1 | 1 while it is in use */
	TICKET_PULSE,
	TICKET_REACH, /* an offset in each copy */
	TICKET_LENGTH = TICKET_REACH + COPIES,
	TICKET_WORDS
};
enum turn_state {
	TURN_IDLE,
	TURN_BUSY,
	TURN_STARVING,
	TURN_OWING, /* not at work, but its offer may count */
};
#define DONE_PARITY (POSITION_MAX + 1)
#define DESK_TURN 0
#define DESK_TICKET 64
#define DESK_STAGES 128

/* A stage holds this, and then the frame. */
struct media_offer {
	uint64_t sum; /* of the rest of this line, seeded with the frame's sum */
	uint64_t ballot;
	uint64_t position;
	uint64_t done;	       /* as TURN_DONE, after the frame; `position` if there is no frame */
	uint64_t home[COPIES]; /* where the frame goes once it is chosen; 0 is nowhere */
	uint64_t root[COPIES];
} MEDIA;
CHECK_SIZE(media_offer, LINE);

struct media_extent {
	uint64_t offset;
	uint32_t pages;
	uint16_t device;
	uint16_t reserved;
} MEDIA;
CHECK_SIZE(media_extent, 16);

/* A stretch of a generation, in both copies. */
struct media_pair {
	uint64_t offset[COPIES];
	uint64_t length;
} MEDIA;
CHECK_SIZE(media_pair, 24);
#define PAIR_MIN (4 * LINE)

/* The first lines of a generation. Its pairs follow, so they say where the rest of them lies. */
struct media_root {
	uint64_t sum; /* of all that follows, to the end of the last line */
	uint64_t generation;
	uint64_t log_start; /* the position whose state the checkpoint has */
	uint64_t chain;	    /* the sum of the frame before that position */
	uint64_t log_line;  /* where the checkpoint ends */
	uint32_t token;	    /* in each frame of the checkpoint */
	uint32_t pair_count;
	uint8_t magic[8];
	uint64_t reserved;
} MEDIA;
CHECK_AT(media_root, token, 40);
CHECK_SIZE(media_root, 64);
#define ROOT_MAGIC "famfroot"
#define ROOT_PAIRS_MAX (1U << 20)

#define FRAME_CHECKPOINT 0x1U
#define FRAME_MORE 0x2U	  /* the transaction or checkpoint goes on in the next frame */
#define FRAME_REST 0x4U	  /* the transaction began in an earlier one */
#define FRAME_SWITCH 0x8U /* holds a media_switch, and no records */
#define FRAME_FLAGS 0xfU
#define FRAME_MAX (16 * MIB)

/* Records follow, then zeros to the end of the line. */
struct media_frame {
	uint64_t sum;	/* of all that follows, to the end of the last line */
	uint64_t chain; /* the sum of the frame before; in a checkpoint, token << 32 | its number */
	uint64_t position; /* in a checkpoint, the one before log_start */
	int64_t time;
	uint32_t length; /* with this header, without the zeros */
	uint8_t slot;
	uint8_t key_low; /* two bytes of the writer's key, as a slot changes hands */
	uint8_t flags;
	uint8_t key_high;
} MEDIA;
CHECK_AT(media_frame, length, 32);
CHECK_SIZE(media_frame, 40);

/* The log goes on in the next generation. */
struct media_switch {
	uint64_t root[COPIES];
	uint64_t position; /* past the next line if the checkpoint holds changes of its own */
} MEDIA;
CHECK_SIZE(media_switch, LINE - sizeof(struct media_frame));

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
	RECORD_FEATURE,
	RECORD_ALIAS,
	RECORD_HAND_OVER,
	RECORD_XATTR,
	RECORD_TRAITS,
	RECORD_LOCK,
	RECORD_CHARGE,
	RECORD_DEVICE,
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
#define NODE_HAS_ATIME 0x8U  /* last, or else it is the mtime. An attr record may have it too */

struct media_node {
	struct media_record head;
	uint16_t mode;
	uint16_t name_length;
	uint64_t id, dir, size;
	int64_t mtime, ctime;
	uint64_t born; /* since when it has had space without a break; of a device, its number */
	uint32_t uid, gid, version;
} MEDIA;
CHECK_AT(media_node, id, 8);
CHECK_AT(media_node, uid, 56);
CHECK_SIZE(media_node, 68);

/* With its name, so that a program which lacks it can say what it lacks. */
struct media_feature {
	struct media_record head;
	uint32_t bits; /* one */
} MEDIA;
CHECK_SIZE(media_feature, 8);
#define FEATURES_MAX 32U
#define FEATURES_KNOWN 0x0U

/* Unlink; target, with the text; xattr, with one as famfs_node has them, or only its name. */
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

/* With the name. A line long, as it makes an id. */
struct media_alias {
	struct media_record head;
	uint64_t id, dir;
	uint64_t other; /* the file that it is one more name of */
	uint8_t reserved[36];
} MEDIA;
CHECK_SIZE(media_alias, LINE);

/*
 * Exchange; hand-over, where `id` loses its name and takes that of its alias `other`; charge, where
 * the nameless `id` counts against the quota of the directory `other` while it has a writer.
 */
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

/* A mask of the chunks that have changed may follow. */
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
	uint64_t length; /* of the hole that it leaves; 0 takes all the rest away */
	uint8_t reserved[20];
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
#define CLAIM_MARK 0x40U /* on the root: flips with each commit that has a receipt */
#define CLAIM_WANT 0x80U /* it waits for CLAIM_GROW */
#define CLAIM_ALL 0xffU

struct media_claim {
	struct media_record head;
	uint32_t bits;
	uint64_t id, owner;
} MEDIA;
CHECK_SIZE(media_claim, 24);

#define TRAIT_ATOMICS 0x1U /* locks on its ranges are one owner's at a time */
#define TRAIT_KEPT 0x2U	   /* it is not evicted, nor anything under it */
#define TRAIT_EVICTS 0x4U  /* of a directory with a quota */

struct media_traits {
	struct media_record head;
	uint32_t bits;
	uint64_t id;
	uint64_t size; /* up to here a file keeps its space, if shorter; a directory's quota */
} MEDIA;
CHECK_SIZE(media_traits, 24);

/* Sets a range of one holder's locks, as fcntl() does. They end with the owner's claim. */
struct media_lock {
	struct media_record head;
	uint32_t bits; /* 0, CLAIM_SHARED or CLAIM_EXCLUSIVE */
	uint64_t id, owner, holder;
	uint64_t first, last;
	uint32_t pid, through;
} MEDIA;
CHECK_SIZE(media_lock, 56);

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

enum device_state {
	DEVICE_GONE,
	DEVICE_ACTIVE,
	DEVICE_DRAINING, /* gets nothing new */
	DEVICE_RETIRING, /* the log has lost its space there, so there is no way back */
};

struct media_device {
	struct media_record head;
	uint16_t bits;	 /* enum device_state */
	uint16_t other;	 /* its number */
	uint64_t size;	 /* which only grows */
	uint64_t length; /* the most that all devices have ever had */
} MEDIA;
CHECK_SIZE(media_device, 24);

/* When a file was last opened. A line of the table has several, and any host writes it. */
struct media_use {
	uint8_t id[6], position[6];
	uint32_t time; /* in ms; it only orders the uses at one position */
} MEDIA;
CHECK_SIZE(media_use, 16);

/* Present, perhaps with a bit for each page; fetching. */
struct media_range {
	struct media_record head;
	uint64_t id, offset, length;
} MEDIA;
CHECK_SIZE(media_range, 28);

#endif
