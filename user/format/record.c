/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "format/record.h"

#include <stdio.h>

/* Where a field of struct record, all of which have 8 bytes, lies on the media. */
struct field {
	const char *name;
	uint8_t in_record, on_media, width;
};

enum tail {
	TAIL_NONE,
	TAIL_NODE,
	TAIL_NAME,
	TAIL_TEXT,
	TAIL_EXTENTS,
	TAIL_U64S,
	TAIL_BITS,
	TAIL_MASK,
	TAIL_ATIME,
	TAIL_XATTR
};

struct layout {
	const char *kind;
	uint8_t size;
	enum tail tail;
	struct field fields[11];
};

/* clang-format off */
#define F(m, f) { #f, offsetof(struct record, f), offsetof(struct media_##m, f), \
		  sizeof(((struct media_##m *)0)->f) }
#define LAYOUT(kind, m, tail, ...) { kind, sizeof(struct media_##m), tail, { __VA_ARGS__ } }

static const struct layout layouts[RECORD_TYPES] = {
	[RECORD_NODE] = LAYOUT("node", node, TAIL_NODE, F(node, id), F(node, dir), F(node, mode),
			       F(node, size), F(node, uid), F(node, gid), F(node, mtime),
			       F(node, ctime), F(node, born), F(node, version)),
	[RECORD_LINK] = LAYOUT("link", link, TAIL_NAME, F(link, id), F(link, dir)),
	[RECORD_UNLINK] = LAYOUT("unlink", id, TAIL_NONE, F(id, id)),
	[RECORD_EXCHANGE] = LAYOUT("exchange", exchange, TAIL_NONE, F(exchange, id),
				   F(exchange, other)),
	[RECORD_ATTR] = LAYOUT("attr", attr, TAIL_ATIME, F(attr, id), F(attr, mode), F(attr, uid),
			       F(attr, gid), F(attr, mtime)),
	[RECORD_CONTENT] = LAYOUT("content", content, TAIL_MASK, F(content, id), F(content, size),
				  F(content, mtime)),
	[RECORD_EXTEND] = LAYOUT("extend", list, TAIL_EXTENTS, F(list, id), F(list, offset)),
	[RECORD_CUT] = LAYOUT("cut", cut, TAIL_NONE, F(cut, id), F(cut, other), F(cut, offset),
			      F(cut, born), F(cut, length)),
	[RECORD_SWAP] = LAYOUT("swap", swap, TAIL_NONE, F(swap, id), F(swap, other),
			       F(swap, offset)),
	[RECORD_TARGET] = LAYOUT("target", id, TAIL_TEXT, F(id, id)),
	[RECORD_SUMS] = LAYOUT("sums", list, TAIL_U64S, F(list, id), F(list, offset)),
	[RECORD_CLAIM] = LAYOUT("claim", claim, TAIL_NONE, F(claim, id), F(claim, owner),
				F(claim, bits)),
	[RECORD_FREE] = LAYOUT("free", record, TAIL_U64S, { 0 }),
	[RECORD_PIECE] = LAYOUT("piece", piece, TAIL_NONE, F(piece, id), F(piece, other),
				F(piece, born), F(piece, died)),
	[RECORD_ORIGIN] = LAYOUT("origin", origin, TAIL_TEXT, F(origin, id), F(origin, mtime),
				 F(origin, ctime), F(origin, born), F(origin, uid), F(origin, gid)),
	[RECORD_PRESENT] = LAYOUT("present", range, TAIL_BITS, F(range, id), F(range, offset),
				  F(range, length)),
	[RECORD_FETCHING] = LAYOUT("fetching", range, TAIL_NONE, F(range, id), F(range, offset),
				   F(range, length)),
	[RECORD_FEATURE] = LAYOUT("feature", feature, TAIL_TEXT, F(feature, bits)),
	[RECORD_ALIAS] = LAYOUT("alias", alias, TAIL_NAME, F(alias, id), F(alias, dir),
				F(alias, other)),
	[RECORD_HAND_OVER] = LAYOUT("hand-over", exchange, TAIL_NONE, F(exchange, id),
				    F(exchange, other)),
	[RECORD_XATTR] = LAYOUT("xattr", id, TAIL_XATTR, F(id, id)),
	[RECORD_TRAITS] = LAYOUT("traits", traits, TAIL_NONE, F(traits, id), F(traits, size),
				 F(traits, bits)),
	[RECORD_LOCK] = LAYOUT("lock", lock, TAIL_NONE, F(lock, id), F(lock, owner), F(lock, holder),
			       F(lock, first), F(lock, last), F(lock, bits), F(lock, pid),
			       F(lock, through)),
	[RECORD_CHARGE] = LAYOUT("charge", exchange, TAIL_NONE, F(exchange, id), F(exchange, other)),
	[RECORD_DEVICE] = LAYOUT("device", device, TAIL_NONE, F(device, other), F(device, bits),
				 F(device, size), F(device, length)),
};
/* clang-format on */

/* Constant widths, so that no call to memcpy is made. */
static void copy_field(uint8_t *to, const uint8_t *from, uint8_t width)
{
	if (width == 8)
		memcpy(to, from, 8);
	else if (width == 4)
		memcpy(to, from, 4);
	else
		memcpy(to, from, 2);
}

static size_t node_extras(uint8_t flags)
{
	return (flags & NODE_HAS_EXTENT ? sizeof(struct media_extent) : 0) +
	       (flags & NODE_HAS_SUM ? sizeof(uint64_t) : 0) +
	       (flags & NODE_HAS_ATIME ? sizeof(int64_t) : 0);
}

int record_encode(const struct record *record, byte_array *out)
{
	const struct layout *layout = &layouts[record->type];
	const size_t length = layout->size + record->tail_length + node_extras(record->flags);
	const struct media_record head = { record->type, record->flags, (uint16_t)length };
	uint8_t *bytes, *next;

	if (array_reserve(out, length))
		return -ENOMEM;
	bytes = out->at + out->count;
	out->count += length;
	memset(bytes, 0, layout->size);
	memcpy(bytes, &head, sizeof(head));
	for (const struct field *f = layout->fields; f->name; f++)
		copy_field(bytes + f->on_media, (const uint8_t *)record + f->in_record, f->width);
	next = bytes + layout->size;
	if (record->tail_length)
		next = mempcpy(next, record->tail, record->tail_length);
	if (record->type == RECORD_NODE)
		bytes[offsetof(struct media_node, name_length)] = (uint8_t)record->tail_length;
	if (record->flags & NODE_HAS_EXTENT) {
		const struct media_extent extent = extent_encode(record->extent);

		next = mempcpy(next, &extent, sizeof(extent));
	}
	if (record->flags & NODE_HAS_SUM)
		next = mempcpy(next, &record->sum, sizeof(record->sum));
	if (record->flags & NODE_HAS_ATIME)
		memcpy(next, &record->atime, sizeof(record->atime));
	return 0;
}

bool name_is_valid(const char *name, size_t length)
{
	return length && length <= FAMFS_NAME_MAX && !memchr(name, '/', length) &&
	       !memchr(name, '\0', length) &&
	       !(name[0] == '.' && (length == 1 || (length == 2 && name[1] == '.')));
}

static bool decode_node_tail(const uint8_t *bytes, struct record *r)
{
	const bool may_lack_name = (r->flags & NODE_NAMELESS) || r->id == FAMFS_ROOT;
	const uint8_t *next;
	uint16_t name_length;

	memcpy(&name_length, bytes + offsetof(struct media_node, name_length), sizeof(name_length));
	if (r->flags & ~(NODE_HAS_EXTENT | NODE_HAS_SUM | NODE_NAMELESS | NODE_HAS_ATIME) ||
	    r->tail_length != name_length + node_extras(r->flags))
		return false;
	r->tail_length = name_length;
	next = (const uint8_t *)r->tail + name_length;
	if (r->flags & NODE_HAS_EXTENT) {
		r->extent = extent_decode(next);
		next += sizeof(struct media_extent);
		if (!r->extent.length)
			return false;
	}
	if (r->flags & NODE_HAS_SUM) {
		memcpy(&r->sum, next, sizeof(r->sum));
		next += sizeof(r->sum);
	}
	r->atime = r->mtime;
	if (r->flags & NODE_HAS_ATIME)
		memcpy(&r->atime, next, sizeof(r->atime));
	if (!S_ISREG(r->mode) &&
	    (r->flags & (NODE_HAS_EXTENT | NODE_HAS_SUM) || r->size ||
	     !(S_ISDIR(r->mode) || S_ISLNK(r->mode) || type_is_special(r->mode))))
		return false;
	return (may_lack_name && !name_length) || name_is_valid(r->tail, name_length);
}

static bool xattr_is_valid(const uint8_t *xattr, size_t length)
{
	const size_t name = strnlen((const char *)xattr, length);

	return name && name <= FAMFS_NAME_MAX &&
	       (length == name + 1 || (length >= name + 3 && length <= name + 3 + FAMFS_XATTR_MAX &&
				       length == xattr_size(xattr)));
}

static bool decode_tail(enum tail tail, struct record *r)
{
	const size_t length = r->tail_length;

	if (tail == TAIL_ATIME && r->flags == NODE_HAS_ATIME && length == sizeof(r->atime)) {
		memcpy(&r->atime, r->tail, length);
		r->tail_length = 0;
		return true;
	}
	if (r->flags)
		return false;
	switch (tail) {
	case TAIL_XATTR:
		return xattr_is_valid(r->tail, length);
	case TAIL_NAME:
		return name_is_valid(r->tail, length);
	case TAIL_TEXT:
		return length && length <= FAMFS_TARGET_MAX && !memchr(r->tail, '\0', length);
	case TAIL_EXTENTS:
		for (size_t i = 0; i < length / sizeof(struct media_extent); i++)
			if (!record_extent(r, i).length)
				return false;
		return length && length % sizeof(struct media_extent) == 0;
	case TAIL_U64S:
		return length && length % sizeof(uint64_t) == 0;
	case TAIL_MASK:
		return !length || length == sizeof(uint64_t);
	case TAIL_BITS:
		return !length || length == (r->length / PAGE + 7) / 8;
	default:
		return !length;
	}
}

int record_decode(const uint8_t *bytes, size_t available, struct record *r)
{
	const struct layout *layout;
	struct media_record head;

	if (available < sizeof(head))
		return fail(EUCLEAN, "a record is cut short");
	memcpy(&head, bytes, sizeof(head));
	if (!head.type)
		return fail(EUCLEAN, "a record has no type");
	/* Its frame's checksum holds, so it is no damage. */
	if (head.type >= RECORD_TYPES)
		return fail(EPROTONOSUPPORT,
			    "a newer famfs wrote this pool (a record of type %u); upgrade famfs",
			    head.type);
	layout = &layouts[head.type];
	if (head.length < layout->size || head.length > available)
		return fail(EUCLEAN, "a %s record has the wrong length", layout->kind);
	*r = (struct record){ .type = head.type,
			      .flags = head.flags,
			      .tail = bytes + layout->size,
			      .tail_length = head.length - layout->size };
	for (const struct field *f = layout->fields; f->name; f++)
		copy_field((uint8_t *)r + f->in_record, bytes + f->on_media, f->width);
	if (r->id > WORD_MAX || r->other > WORD_MAX || r->owner > WORD_MAX ||
	    r->size > FAMFS_POOL_MAX || r->offset > FAMFS_POOL_MAX || r->offset % PAGE ||
	    r->length > FAMFS_POOL_MAX || r->length % PAGE ||
	    (head.type == RECORD_FEATURE ? !r->bits || r->bits & (r->bits - 1)
					 : r->bits & ~(uint64_t)CLAIM_ALL) ||
	    (head.type == RECORD_CUT && !is_zero(bytes + offsetof(struct media_cut, reserved),
						 LINE - offsetof(struct media_cut, reserved))) ||
	    (head.type == RECORD_ALIAS &&
	     !is_zero(bytes + offsetof(struct media_alias, reserved),
		      LINE - offsetof(struct media_alias, reserved))) ||
	    (layout->tail == TAIL_NODE ? !decode_node_tail(bytes, r)
				       : r->mode > ALLPERMS || !decode_tail(layout->tail, r)))
		return fail(EUCLEAN, "a %s record is malformed", layout->kind);
	return head.length;
}

const char *record_kind(const struct record *record)
{
	return layouts[record->type].kind;
}

bool record_has_text(const struct record *record)
{
	const enum tail tail = layouts[record->type].tail;

	return tail == TAIL_NODE || tail == TAIL_NAME || tail == TAIL_TEXT || tail == TAIL_XATTR;
}

void record_describe(const struct record *r, char *text, size_t size)
{
	const struct layout *layout = &layouts[r->type];
	FILE *out = fmemopen(text, size, "w");
	const char *gap = "";

	text[0] = '\0';
	if (!out)
		return;
	for (const struct field *f = layout->fields; f->name; f++) {
		int64_t value;

		memcpy(&value, (const uint8_t *)r + f->in_record, sizeof(value));
		if (!strcmp(f->name, "id") || !strcmp(f->name, "dir"))
			continue;
		if (!strcmp(f->name, "mode") || !strcmp(f->name, "bits"))
			fprintf(out, "%s%s=%#" PRIo64, gap, f->name, (uint64_t)value);
		else
			fprintf(out, "%s%s=%" PRId64, gap, f->name, value);
		gap = " ";
	}
	if (r->flags & NODE_HAS_ATIME)
		fprintf(out, " atime=%" PRId64, r->atime);
	if (r->flags & NODE_HAS_EXTENT)
		fprintf(out, " extent=%#" PRIx64 "+%" PRIu64, r->extent.offset, r->extent.length);
	for (size_t i = 0;
	     layout->tail == TAIL_EXTENTS && i < r->tail_length / sizeof(struct media_extent); i++)
		fprintf(out, " extent=%#" PRIx64 "+%" PRIu64, record_extent(r, i).offset,
			record_extent(r, i).length);
	if (layout->tail == TAIL_U64S)
		fprintf(out, "%scount=%zu", gap, r->tail_length / sizeof(uint64_t));
	fclose(out);
	text[size - 1] = '\0';
}

int records_of_extents(uint64_t id, uint64_t offset, const struct famfs_extent *extents,
		       size_t count, record_fn *sink, void *context)
{
	struct media_extent media[RECORD_LIST_MAX];
	int err = 0;

	while (count && !err) {
		const size_t part = min_u64(count, RECORD_LIST_MAX);
		const struct record record = { .type = RECORD_EXTEND,
					       .id = id,
					       .offset = offset,
					       .tail = media,
					       .tail_length = part * sizeof(media[0]) };

		for (size_t i = 0; i < part; i++) {
			media[i] = extent_encode(extents[i]);
			offset += extents[i].length;
		}
		err = sink(context, &record);
		extents += part;
		count -= part;
	}
	return err;
}

int records_of_sums(uint64_t id, const uint64_t *sums, size_t count, record_fn *sink, void *context)
{
	int err = 0;

	for (size_t i = 0; i < count && !err; i += RECORD_LIST_MAX)
		err = sink(context, &(struct record){
					    .type = RECORD_SUMS,
					    .id = id,
					    .offset = i * CHUNK,
					    .tail = sums + i,
					    .tail_length = min_u64(count - i, RECORD_LIST_MAX) *
							   sizeof(*sums),
				    });
	return err;
}
