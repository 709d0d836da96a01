/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Each time a head changes in memory, a reader with no cache follows the log.
 * What it finds must be the model as it was, or the model after the one
 * transaction that the frame's first writer has begun.
 */
#include <stdio.h>

#include "model.h"

#include "fs/fs.h"

#define STATES_MAX 4096

struct tree model;
uint64_t committed, hidden;

static struct famfs *oracle;
static struct worker *writer;
static uint64_t acknowledged;
/* Who first offered each frame. */
static struct author {
	uint64_t done, sum;
	bool is_switch;
	struct worker *worker;
} authors[STATES_MAX * 2];
static uint32_t author_count;
static struct {
	uint64_t position, digest;
} states[STATES_MAX];
static uint32_t state_count;
static famfs_id newest_id;
static uint8_t page_uses[DATA_PAGES_MAX]; /* odd while allocated */

static uint64_t catalog_digest(const struct catalog *catalog)
{
	uint64_t digest = 0;

	for (const struct node *n = catalog->root; n; n = node_walk(catalog->root, n)) {
		const struct node *file = node_behind(n);

		digest += node_digest(&(struct model_node){
			file->id, n->parent ? n->parent->id : 0, node_name(n)[0], file->mode,
			.xattrs = node_rare(file, xattrs_length) });
	}
	return digest;
}

void check_view(struct famfs *fs, uint64_t since)
{
	const uint64_t position = fs->log.position;
	uint32_t i = state_count - 1;

	REQUIRE(position >= since || since == hidden,
		"a host misses a commit from before it caught up");
	REQUIRE(position <= committed, "a host shows a commit that is not in memory");
	/* Guarantee 4: a host that pins all may open all that it shows. */
	for (const struct node *n = fs->catalog->root; n && fs->hosts.pins_all;
	     n = node_walk(fs->catalog->root, n))
		REQUIRE(catalog_find(oracle->catalog, node_behind(n)->id),
			"a file that a host still shows was freed");
	while (i && states[i].position > position)
		i--;
	REQUIRE(catalog_digest(fs->catalog) == states[i].digest,
		"a host's tree is not the one of its position, %" PRIu64, position);
}

static void note_result(struct attempt *attempt)
{
	struct tree copy = model;
	const int error = tree_apply(&copy, attempt);

	/* Success needs a commit, unless there is nothing to change. */
	if (error || tree_digest(&copy) == tree_digest(&model))
		attempt->results |= UINT64_C(1) << error;
	/* A removed file may have been freed as well. */
	for (uint32_t i = 0; i < attempt->count; i++)
		if (attempt->changes[i].id && !tree_find(&model, attempt->changes[i].id))
			attempt->results |= UINT64_C(1) << ENOENT;
}

void attempt_begin(struct attempt *attempt)
{
	attempt->applied = 0;
	attempt->results = 0;
	note_result(attempt);
}

void attempt_end(const struct attempt *attempt, int err)
{
	const int code = err == -ESTALE ? ENOENT : -err;

	acknowledged = max_u64(acknowledged, attempt->applied);
	if (attempt->applied)
		REQUIRE(!err, "a change was committed, and yet failed: %s", famfs_strerror(err));
	else
		REQUIRE(is_excusable(err) || (code < 64 && (attempt->results >> code & 1)),
			"a change of kind %u that is not in memory gave: %s",
			attempt->changes[0].kind, famfs_strerror(err));
}

static const struct node *find_by_place(struct tree *tree, const struct model_node *node)
{
	const struct node *dir;

	if (!node->parent)
		return oracle->catalog->root;
	dir = find_by_place(tree, tree_find(tree, node->parent));
	return dir && S_ISDIR(dir->mode) ? catalog_lookup(oracle->catalog, dir, &node->name, 1)
					 : NULL;
}

/* The library chooses ids; all that we ask is that they are new. */
static void learn_ids(struct tree *tree)
{
	famfs_id newest = newest_id;

	for (struct model_node *n = tree->nodes; n < tree->nodes + tree->count; n++) {
		const famfs_id temporary = n->id;
		const struct node *real =
			temporary >= FAMFS_RESULT_OF(0) ? find_by_place(tree, n) : NULL;

		if (!real)
			continue;
		REQUIRE(n->content && n->content->id ? real->id == n->content->id
						     : real->id > newest_id,
			"id %" PRIu64 " is not new", real->id);
		newest = max_u64(newest, n->id = real->id);
		if (n->content)
			n->content->id = real->id;
		for (uint32_t i = 0; i < tree->count; i++)
			if (tree->nodes[i].parent == temporary)
				tree->nodes[i].parent = real->id;
	}
	newest_id = newest;
}

static void explain_tree(void)
{
	const uint64_t digest = catalog_digest(oracle->catalog);

	if (digest != tree_digest(&model)) {
		REQUIRE(writer && writer->attempt.count && !writer->attempt.applied,
			"the tree changed with no transaction under way");
		REQUIRE(!tree_apply(&model, &writer->attempt),
			"a change that must fail was committed");
		learn_ids(&model);
		REQUIRE(digest == tree_digest(&model), "a commit did not do what was asked");
		writer->attempt.applied = committed;
		for (struct process *p = processes; p < processes + PROCESSES; p++)
			if (p->is_alive && p->worker && p->worker->attempt.count)
				note_result(&p->worker->attempt);
	}
	REQUIRE(state_count < STATES_MAX, "too many commits");
	states[state_count].position = committed;
	states[state_count++].digest = digest;
}

static void check_memory(const struct content *c, const struct node *node,
			 const struct floors *floors)
{
	static const uint64_t hole[PAGE / 8];
	uint64_t at = 0;

	for (uint32_t i = 0; i < node->extent_count; i++)
		for (uint64_t done = 0; done < node_extents(node)[i].length && at < node->size;
		     done += PAGE, at += PAGE) {
			const uint64_t offset = node_extents(node)[i].offset;
			bool present;

			node_presence_run(node, at, at + PAGE, &present);
			if (present)
				content_check(c, floors,
					      offset ? memory[(offset + done) / LINE] : hole, at,
					      min_u64(PAGE, node->size - at), "memory at a commit");
		}
}

/* Guarantee 2: all that a committed size covers is in memory. */
static void explain_contents(void)
{
	for (struct content *c = contents; c < contents + content_count; c++) {
		const struct node *node = c->id ? catalog_find(oracle->catalog, c->id) : NULL;
		bool by_writer = writer && writer->updating == c;
		uint32_t version, writers = 0;

		if (!node || node_is_draft(node))
			continue;
		/* A dead writer is swept away, with a new version, by whoever commits next. */
		for (const struct claim *claim = node->claims; claim; claim = claim->next)
			writers += (claim->bits & CLAIM_WRITE) != 0;
		by_writer &= writers >= c->writers;
		c->writers = writers;
		version = 1 + node->version +
			  (c->is_cached ? (uint32_t)node->extra->absent << 16 : 0);
		if (version == c->version)
			continue;
		/* A truncation first publishes the writes before it. */
		if (by_writer && node->size != c->wanted && node->size == c->wanted_before) {
			c->size = node->size;
			by_writer = false;
		}
		REQUIRE(c->is_wild || node->size == (by_writer ? c->wanted : c->size),
			"file %" PRIu64 " has the size %" PRIu64, c->id, node->size);
		c->version = version;
		c->size = node->size;
		if (by_writer) {
			c->published = c->written;
			c->published_serial = c->serial;
		}
		check_memory(c, node, &c->published);
	}
}

/* Guarantee 4: no host holds a dirty line of free space. */
static void explain_space(void)
{
	for (uint32_t i = 0; i < plan.data_pages; i++) {
		const uint64_t offset = DATA_START + i * PAGE;
		const struct famfs_extent gap = space_after(&oracle->catalog->space, offset);
		const bool is_free = gap.length && gap.offset <= offset;

		if (is_free == (page_uses[i] & 1))
			page_uses[i]++;
		outcome.reuse |= page_uses[i] > 2;
		for (uint32_t h = 0; h < plan.hosts && is_free; h++)
			REQUIRE(!hosts[h].dirty_in_page[offset / PAGE],
				"host %u has a dirty line in free space, at %" PRIu64, h, offset);
	}
}

static int print_record(void *context, const struct famfs_record *r)
{
	(void)context;
	printf("step %" PRIu64 ": %" PRIu64 " %s %s id=%" PRIu64 " dir=%" PRIu64 " %.8s %s\n",
	       outcome.steps, r->position, r->host, r->kind, r->id, r->dir, r->name ?: "",
	       r->detail);
	return 0;
}

static void note_flaw(void *context, const struct famfs_finding *finding)
{
	(void)context;
	/* A slot may be in the middle of changing hands. */
	REQUIRE(finding->kind == FAMFS_NOTE || (finding->offset && finding->offset < LOG_AT),
		"in a new generation, %s", finding->what);
}

/* A reader that has kept up never reads a checkpoint, but one that opens the pool does. */
static void check_checkpoint(void)
{
	struct famfs *fs = open_pool(FAMFS_OBSERVE);
	struct famfs_verdict verdict;

	REQUIRE(fs && catalog_digest(fs->catalog) == catalog_digest(oracle->catalog) &&
			fs->catalog->space.free == oracle->catalog->space.free,
		"a checkpoint differs from the log that it replaces");
	famfs_close(fs);
	REQUIRE(plan.damages || (!famfs_check("", NULL, 0, note_flaw, NULL, &verdict)),
		"a new generation can't be checked");
}

static struct worker *author_of_last_frame(void)
{
	for (const struct author *a = authors; a < authors + author_count; a++)
		if (a->done == committed &&
		    (a->sum == oracle->log.chain ||
		     (a->is_switch && committed == oracle->log.generation.log_start &&
		      a->sum == oracle->log.generation.token)))
			return a->worker;
	return NULL;
}

static void follow(void)
{
	const uint64_t generation = oracle->log.generation.number;
	uint64_t printed = committed;
	const int err = famfs_sync(oracle);
	struct log_end end;

	if (tracing)
		famfs_read_log(oracle, &printed, print_record, NULL);
	REQUIRE(!err, "a head is in memory before what it commits: %s", famfs_strerror(err));
	REQUIRE(oracle->log.position >= committed, "a commit was undone");
	if (plan.damages && !log_find_end(&oracle->hosts, &end) && end.position < committed) {
		REQUIRE(end.position >= acknowledged, "damage has hidden an acknowledged commit");
		hidden = committed;
	}
	if (oracle->log.position == committed)
		return;
	committed = oracle->log.position;
	writer = author_of_last_frame();
	outcome.checkpoint |= oracle->log.generation.number > 1;
	if (oracle->log.generation.number != generation)
		check_checkpoint();
	explain_tree();
	explain_contents();
	explain_space();
}

static void look(void)
{
	as_oracle(follow);
}

static void require_clean(uint64_t offset, uint64_t length, const char *when)
{
	for (uint64_t at = offset; at < offset + length; at += PAGE)
		REQUIRE(!current->host->dirty_in_page[at / PAGE],
			"%s while a line is dirty, at %" PRIu64, when, at);
}

static void note_offer(uint64_t offset, const void *bytes)
{
	const struct offer *offer = bytes;
	struct author author = { .worker = current->worker };
	struct media_frame header;
	struct media_root root;

	if (offset_in_desk(offset) == SLOT_SIZE || !current->host || !offer_has_frame(&offer->head))
		return;
	memcpy(&header, offer->frame, sizeof(header));
	author.done = offer->head.done & POSITION_MAX;
	author.sum = header.sum;
	/* A checkpoint with changes of its own is known by its token. */
	author.is_switch = header.flags & FRAME_SWITCH && author.done > header.position + 1;
	memcpy(&root, memory[offer->head.root[0] / LINE], sizeof(root));
	if (author.is_switch)
		author.sum = root.token;
	for (const struct author *a = authors; a < authors + author_count; a++)
		if (a->done == author.done && a->sum == author.sum) {
			outcome.adoption |= a->worker != author.worker;
			return;
		}
	REQUIRE(author_count < sizeof(authors) / sizeof(*authors), "too many offers");
	authors[author_count++] = author;
}

/* No host, however late it wakes, changes a line that the log rests on. */
static void check_landing(uint64_t offset, const void *bytes)
{
	const struct generation *g = &oracle->log.generation;

	for (uint32_t copy = 0; copy < COPIES && offset >= LOG_AT && !plan.damages; copy++)
		for_each_span(span, &g->copy[copy], 0, generation_line(g, committed) * LINE)
			REQUIRE(offset - span.offset >= span.length ||
					!memcmp(memory[offset / LINE], bytes, LINE),
				"a committed line of the log changes, at %" PRIu64, offset);
}

static uint64_t cached_word(uint64_t offset)
{
	return current->host->state[offset / LINE] == UNCACHED
		       ? WORD_BAD
		       : word_decode(oracle->volume.super.seed, offset,
				     current->host->lines[offset / LINE][offset % LINE / 8]);
}

static void require_landed(uint64_t offset, uint64_t length, const char *what)
{
	for (uint64_t at = offset; at < offset + length; at += LINE)
		REQUIRE(current->host->state[at / LINE] != DIRTY,
			"%s is given up with a dirty line", what);
}

static void check_slot_release(uint64_t offset)
{
	const struct super *super = &oracle->volume.super;
	const struct worker *w = current->worker;

	if (!w || !w->fs || !w->fs->hosts.owner || w->evicting ||
	    offset != tenant_at(super, w->fs->hosts.slot))
		return;
	for (enum row row = 0; row < ROWS; row++)
		require_landed(place_at(super, row, w->fs->hosts.slot), SLOT_SIZE, "a slot");
}

static bool is_in_generation(uint64_t offset)
{
	for (uint32_t copy = 0; copy < COPIES; copy++)
		for_each_span(span, &oracle->log.generation.copy[copy], 0, UINT64_MAX)
			if (offset - span.offset < span.length)
				return true;
	return false;
}

static void check_ticket_release(uint64_t ticket)
{
	const uint64_t length = cached_word(ticket + TICKET_LENGTH * sizeof(uint64_t));

	for (uint32_t copy = 0; copy < COPIES && length != WORD_BAD; copy++) {
		const uint64_t reach = offset_unpack(
			cached_word(ticket + (TICKET_REACH + copy) * sizeof(uint64_t)));

		/* Once it is in use, commits write there. */
		if (reach < oracle->volume.super.pool_size &&
		    length <= oracle->volume.super.pool_size - reach && !is_in_generation(reach))
			require_landed(reach, length, "a ticket");
	}
}

/* A store may land at once, and a line that lands after it spoils the next owner's work. */
static void check_release(uint64_t offset, uint64_t word)
{
	const uint64_t in_slot = (offset - SLOTS_START) % SLOT_SIZE, old = cached_word(offset);

	if (offset < SLOTS_START || old == WORD_BAD)
		return;
	if (!(word & WORD_MAX) && !plan.damages)
		check_slot_release(offset);
	/* Or the last host's name, or its seats, would go with the new boot. */
	if (offset < SLOTS_START + ROW_SIZE && in_slot == SLOT_BOOT && !plan.damages)
		require_landed(offset - SLOT_BOOT + SLOT_KEY, SLOT_SEATS - SLOT_KEY,
			       "a slot's last boot");
	if (offset_in_desk(offset) == DESK_TICKET + TICKET_NUMBER * sizeof(uint64_t) && old & 1 &&
	    !(word & 1) && !plan.damages && !plan.blinds)
		check_ticket_release(offset - TICKET_NUMBER * sizeof(uint64_t));
	if (offset - SLOTS_START >= ROW_SIZE || in_slot < SLOT_SEATS ||
	    in_slot % SEAT_SIZE != SEAT_OWNER || (word & WORD_MAX))
		return;
	for (const struct node *draft = oracle->catalog->drafts; draft; draft = draft->next)
		for (uint32_t i = 0; i < draft->extent_count && node_claim(draft, old); i++)
			require_clean(node_extents(draft)[i].offset, node_extents(draft)[i].length,
				      "a draft's seat goes");
}

static void open_oracle(void)
{
	oracle = open_pool(FAMFS_OBSERVE);
	REQUIRE(oracle, "the pool does not open");
	follow();
}

void oracle_start(void)
{
	model = (struct tree){ { { .id = FAMFS_ROOT, .mode = S_IFDIR | 0755 } }, 1 };
	committed = hidden = acknowledged = author_count = state_count = content_count = 0;
	newest_id = FAMFS_ROOT;
	writer = NULL;
	memset(page_uses, 0, sizeof(page_uses));
	as_oracle(open_oracle);
	on_commit = look;
	on_stream = note_offer;
	on_landing = check_landing;
	on_word = check_release;
}

void oracle_pick_lines(uint64_t places[COPIES])
{
	const struct generation *g = &oracle->log.generation;
	const uint64_t line = one_in(4) ? 0 : random_below(generation_line(g, committed));

	for (uint32_t copy = 0; copy < COPIES; copy++)
		places[copy] = generation_pair(g, line).offset[copy];
}
