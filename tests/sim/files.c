/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What workers do with files, and what they must find in them. */
#include "model.h"

#include "fs/fs.h"

#define LOCK_TRIES 4

typedef uint64_t file_bytes[FILE_ROOM / 8];

static uint64_t pick_size(void)
{
	return random_below(one_in(2) ? CELLS + 1 : 9) * CELL;
}

static bool is_removed(const struct content *c)
{
	return !tree_find(&model, c->id);
}

void files_put(struct worker *w)
{
	const struct famfs_attr attr = { .set = FAMFS_SET_MODE | FAMFS_SET_UID | FAMFS_SET_GID,
					 .mode = 0600 };
	struct content *c = model.count < NODES ? content_new(pick_size()) : NULL;
	struct famfs_file *file;
	file_bytes bytes;
	int err;

	if (!c)
		return;
	err = famfs_draft(w->fs, c->size, &attr, &file);
	EXPECT(err, "making a draft");
	if (err)
		return;
	c->id = famfs_file_id(file);
	w->updating = c;
	if (!one_in(3)) {
		content_write(c, bytes, 0, c->size);
		err = famfs_fill(file, bytes, NULL);
	} else if (c->size && one_in(2)) {
		content_write(c, bytes, c->size - CELL, CELL);
		err = (int)famfs_write(file, bytes, CELL, c->size - CELL);
		err = err > 0 ? 0 : err;
	} else {
		err = (int)famfs_read(file, bytes, 0, 0);
	}
	change_thread();
	EXPECT(err, "filling a draft");
	if (!err && !one_in(10)) {
		c->published = c->written;
		w->attempt = (struct attempt){ .count = 1, .made = { c } };
		w->attempt.changes[0] =
			(struct famfs_change){ .kind = FAMFS_PUBLISH,
					       .flags = one_in(4) ? FAMFS_NOREPLACE : 0,
					       .dir = pick_directory(),
					       .name = pick_name(),
					       .attr = attr,
					       .file = file };
		commit_attempt(w);
	}
	w->updating = NULL;
	/* Once published, another worker may have locked it, and be about to append. */
	c->is_wild |= (plan.dwells || one_in(3)) && !c->holder;
	err = famfs_file_close(file);
	EXPECT(err, "closing a draft");
}

static void close_held(struct worker *w, struct held *h)
{
	int err = famfs_file_close(h->file);

	EXPECT(err, "closing");
	h->file = NULL;
	/* A mapping outlives its file. */
	if (h->address && one_in(2))
		famfs_poll(w->fs);
	err = famfs_unmap(w->fs, h->address);
	EXPECT(err, "unmapping");
	*h = (struct held){ 0 };
}

void files_close_all(struct worker *w)
{
	close_held(w, &w->held[0]);
	close_held(w, &w->held[1]);
}

/* `exact`: under a lock, so that the size is known too. */
static void read_file(const struct worker *w, const struct held *h, const struct floors *floors,
		      bool exact)
{
	const uint64_t offset = exact || one_in(2) ? 0 : pick_size();
	const uint64_t length =
		exact || one_in(2) ? FILE_MAX - offset : min_u64(pick_size(), FILE_MAX - offset);
	file_bytes bytes;
	const int64_t got = famfs_read(h->file, bytes, length, offset);

	if (got >= 0) {
		content_check(h->content, floors, bytes, offset, (uint64_t)got, "a read");
		REQUIRE(!exact || h->content->is_wild || (uint64_t)got == h->content->size,
			"a read under the lock has the wrong size");
	} else if (!w->observes || !((got == -ESTALE && is_removed(h->content)) ||
				     (got == -EROFS && h->content->is_cached))) {
		EXPECT((int)got, "reading");
	}
}

static void read_mapping(const struct worker *w, const struct held *h, const struct floors *floors)
{
	file_bytes bytes;

	for_each_span(piece, view_spans(h->address), 0, FILE_MAX)
		read_or_zero(w->fs->volume.pool, piece.offset, (uint8_t *)bytes + piece.start,
			     piece.length);
	content_check(h->content, floors, bytes, 0, h->length, "a mapping");
	content_check(h->content, NULL, bytes + h->length / 8, h->length,
		      round_up(h->length, PAGE) - h->length, "a mapping's last page");
}

static void read_view(const struct worker *w, struct held h, const struct floors *floors)
{
	const int64_t length = famfs_view(h.file, 0, UINT64_MAX, NULL, (const void **)&h.address);
	int err = length < 0 ? (int)length : 0;

	EXPECT(err, "viewing");
	h.length = (uint64_t)length;
	if (h.address)
		read_mapping(w, &h, floors);
	err = famfs_unmap(w->fs, h.address);
	EXPECT(err, "unmapping a view");
}

static void open_held(struct worker *w, struct held *h)
{
	const uint64_t since = committed;
	struct content *c = NULL;
	struct floors floors;
	int err;

	for (uint32_t i = 0; i < 8 && !c; i++)
		c = model.nodes[random_below(model.count)].content;
	if (!c)
		return;
	floors = c->published;
	*h = (struct held){ .content = c, .writable = !w->observes && !c->is_cached && !one_in(3) };
	err = famfs_file_open(w->fs, c->id, h->writable ? FAMFS_WRITE : 0, &h->file);
	if (err != -ESTALE || !(is_removed(c) || since == hidden))
		EXPECT(err, "opening");
	/* Guarantee 9. */
	if (!err && !w->fs->may_lag && !w->fs->broken && since != hidden) {
		check_view(w->fs, since);
		if (!w->observes && one_in(3))
			read_view(w, *h, &floors);
		else
			read_file(w, h, &floors, false);
	}
}

/* Guarantee 3: what was published before a host caught up is what it reads. */
static void read_held(struct worker *w, struct held *h)
{
	const struct floors floors = h->content->published;
	const bool current_view = !one_in(3) && !famfs_sync(w->fs);

	if (h->address && one_in(2))
		read_mapping(w, h, h->content->is_cached ? &floors : NULL);
	else
		read_file(w, h, current_view || h->content->is_cached ? &floors : NULL, false);
}

static void map_held(struct worker *w, struct held *h)
{
	const struct floors floors = h->content->published;
	const int err = famfs_sync(w->fs) ?: famfs_map(h->file, &h->address, &h->length);

	EXPECT(err, "mapping");
	if (!err && h->address)
		read_mapping(w, h, &floors);
}

static void store_through_mapping(const struct worker *w, const struct held *h)
{
	const uint64_t offset = random_below(h->length / CELL) * CELL;
	const struct span piece = spans_find(view_spans(h->address), offset, offset + CELL);
	uint64_t bytes[FILE_ROOM / CELLS / 8];

	content_write(h->content, bytes, offset, CELL);
	pool_write(w->fs->volume.pool, piece.offset, bytes, CELL);
}

static int allocate(const struct held *h, uint64_t offset, uint64_t length)
{
	static const uint32_t modes[] = { 0, FAMFS_KEEP_SIZE, FAMFS_ZERO_RANGE,
					  FAMFS_PUNCH_HOLE | FAMFS_KEEP_SIZE,
					  FAMFS_PUNCH_HOLE | FAMFS_KEEP_SIZE };
	const uint32_t mode = modes[random_below(sizeof(modes) / sizeof(*modes))];
	struct content *c = h->content;

	if (!(mode & FAMFS_KEEP_SIZE) && (offset + length > c->wanted || c->is_wild))
		content_resize(c, offset + length);
	if (mode & ~FAMFS_KEEP_SIZE)
		content_zero(c, offset, length);
	return famfs_allocate(h->file, mode, offset, length);
}

static int modify(const struct held *h)
{
	struct content *c = h->content;
	const uint64_t size = pick_size(), offset = one_in(3) ? c->wanted : min_u64(size, FILE_MAX);
	const uint64_t length = min_u64(pick_size(), FILE_MAX - offset);
	file_bytes bytes;
	int64_t done;
	bool append;

	if (one_in(4) || !length) {
		content_resize(c, size);
		return famfs_truncate(h->file, size);
	}
	if (one_in(4))
		return allocate(h, offset, length);
	append = offset == c->wanted && !c->is_wild;
	content_write(c, bytes, offset, length);
	done = famfs_write(h->file, bytes, length, append ? FAMFS_APPEND : offset);
	REQUIRE(done < 0 || (uint64_t)done == length, "a short write");
	return done < 0 ? (int)done : 0;
}

/* As a mount's server does for a program that stores by itself, to space that may be cut off. */
static int store_under_pin(const struct worker *w, const struct held *h)
{
	struct famfs_extent *extents = NULL;
	uint64_t bytes[FILE_ROOM / CELLS / 8];
	size_t count = 0;
	int err = famfs_file_pin(h->file) ?: famfs_extents(w->fs, h->content->id, &extents, &count);
	const int64_t got = err ?: famfs_read(h->file, bytes, CELL, 0);

	err = got < 0 ? (int)got : 0;
	if (got == (int64_t)CELL && count && extents[0].offset &&
	    !(err = famfs_file_wrote(h->file, 0, 1))) {
		content_write(h->content, bytes, 0, CELL);
		pool_write(w->fs->volume.pool, extents[0].offset, bytes, CELL);
		err = one_in(2) ? modify(h) : famfs_sync(w->fs);
		err = famfs_write_back(h->file, 0, CELL) ?: err;
	}
	sim_free(extents);
	return err;
}

/* No lock, and no close: dirty lines stay behind while others truncate and remove. */
static void scribble(struct worker *w, struct held *h)
{
	int err = 0;

	if (h->address && one_in(2))
		store_through_mapping(w, h);
	else
		err = one_in(4) ? store_under_pin(w, h) : modify(h);
	if (err != -EBUSY)
		EXPECT(err, "writing");
}

static bool take_lock(struct held *h, uint32_t lock)
{
	int err = -EAGAIN;

	for (uint32_t i = 0; i < LOCK_TRIES && err == -EAGAIN; i++) {
		if (i)
			sim_sleep(100 * MICROSECOND);
		err = famfs_lock(h->file, lock | FAMFS_LOCK_TRY);
	}
	if (err != -EAGAIN)
		EXPECT(err, "locking");
	REQUIRE(err || (!h->content->holder && (lock == FAMFS_LOCK_SHARED || !h->content->sharers)),
		"two hold a lock that excludes the other");
	return !err;
}

static void read_under_lock(struct worker *w, struct held *h)
{
	int err;

	if (!take_lock(h, FAMFS_LOCK_SHARED))
		return;
	(w->sharing = h->content)->sharers++;
	read_file(w, h, &h->content->published, true);
	w->sharing->sharers--;
	w->sharing = NULL;
	err = famfs_lock(h->file, FAMFS_UNLOCK);
	EXPECT(err, "unlocking");
}

static int update_through_mapping(struct worker *w, struct held *h)
{
	int err = famfs_map(h->file, &h->address, &h->length);

	if (err || !h->address)
		return err;
	read_mapping(w, h, &h->content->written);
	store_through_mapping(w, h);
	err = one_in(2) ? famfs_fsync(h->file) : 0;
	store_through_mapping(w, h);
	err = famfs_unmap(w->fs, h->address) ?: err;
	h->address = NULL;
	return err;
}

/* Serial sharing: each holder of the lock finds all that the one before it wrote. */
static void update(struct worker *w, struct held *h)
{
	struct content *c = h->content;
	uint16_t serial;
	int err = 0;

	if (!take_lock(h, FAMFS_LOCK_EXCLUSIVE))
		return;
	c->holder = w;
	c->written = c->published;
	c->wanted = c->size;
	c->published_serial = c->serial;
	w->updating = c;
	if (one_in(2))
		read_file(w, h, &c->published, true);
	for (uint64_t n = 1 + random_below(3); n-- && !err;) {
		err = !h->address && one_in(5) ? update_through_mapping(w, h) : modify(h);
		if (!err && one_in(4))
			err = famfs_fsync(h->file);
	}
	c->is_wild |= err != 0;
	if (err != -EBUSY || !c->is_wild)
		EXPECT(err, "updating");
	c->holder = NULL;
	serial = c->serial;
	err = famfs_lock(h->file, FAMFS_UNLOCK);
	EXPECT(err, "unlocking");
	c->is_wild |= err != 0;
	REQUIRE(c->is_wild || c->published_serial >= serial, "an unlock did not publish");
	w->updating = NULL;
}

void files_use(struct worker *w)
{
	struct held *h = &w->held[random_below(2)];
	const uint64_t dice = random_below(100);
	int err;

	if (!h->file)
		open_held(w, h);
	if (!h->file)
		return;
	if (dice < 12) {
		close_held(w, h);
	} else if (dice < 40 || w->observes) {
		read_held(w, h);
	} else if (dice < 50 && !h->address) {
		map_held(w, h);
	} else if (dice < 65 && h->content->is_cached) {
		err = one_in(2) ? famfs_cache_drop(w->fs, h->content->id)
				: famfs_cache_fill(h->file, NULL);
		EXPECT(err, "dropping or filling");
	} else if (dice < 58 || !h->writable) {
		read_under_lock(w, h);
	} else if (h->content->is_wild) {
		scribble(w, h);
	} else {
		update(w, h);
	}
}

void files_forget(struct worker *w)
{
	if (w->sharing)
		w->sharing->sharers--;
	if (w->updating && w->updating->holder == w)
		w->updating->holder = NULL;
}

void files_check_all(struct famfs *fs)
{
	const struct worker w = { .fs = fs };

	for (uint32_t i = 0; i < model.count; i++) {
		struct held h = { .content = model.nodes[i].content };
		int err;

		if (!h.content)
			continue;
		err = famfs_file_open(fs, h.content->id, 0, &h.file);
		REQUIRE(!err, "opening at the end: %s", famfs_strerror(err));
		read_file(&w, &h, &h.content->published, true);
		famfs_file_close(h.file);
	}
}
