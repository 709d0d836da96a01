/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Nodes, and the tables and lists that find them. */
#include "catalog/internal.h"

/* Ids made in a row are a few apart; keeping them near each other spares cache misses. */
static uint64_t hash_id(famfs_id id)
{
	return (id >> 1) % 256 + mix64(id >> 9);
}

static uint64_t hash_by_id(const struct link *link)
{
	return hash_id(container_of(link, struct node, by_id)->id);
}

static uint64_t hash_by_name(const struct link *link)
{
	return container_of(link, struct node, by_name)->name_hash;
}

static uint32_t hash_name(const struct catalog *catalog, const char *name, size_t length)
{
	return (uint32_t)checksum(catalog->seed, name, length);
}

static struct table *names_of(const struct node *dir)
{
	return dir->flags & HAS_EXTRA ? dir->extra->names : dir->names;
}

static int add_name_table(struct node *dir)
{
	dir->names = calloc(1, sizeof(*dir->names));
	return dir->names ? table_init(dir->names, hash_by_name) : refuse(ENOMEM);
}

struct node *node_new(famfs_id id, uint16_t mode, const char *name, size_t length)
{
	struct node *node =
		calloc(1, max_u64(sizeof(*node), offsetof(struct node, name) +
							 max_u64(length + 1, sizeof(char *))));

	if (!node) {
		refuse(ENOMEM);
		return NULL;
	}
	node->id = id;
	node->name_length = (uint8_t)length;
	node->mode = mode;
	memcpy(node->name, name, length);
	if (S_ISDIR(mode) && add_name_table(node)) {
		node_delete(node);
		return NULL;
	}
	return node;
}

static void free_far_name(struct node *node)
{
	if (node->flags & HAS_FAR_NAME)
		free((char *)node_name(node));
}

void node_delete(struct node *node)
{
	if (S_ISDIR(node->mode) && names_of(node)) {
		table_free(names_of(node));
		free(names_of(node));
	}
	if (node->flags & HAS_EXTRA) {
		free(node->extra->sums);
		free(node->extra->text);
		free(node->extra->present);
		free(node->extra->xattrs);
		free(node->extra);
	}
	if (node->extent_count > 1)
		free(node->many.list);
	free_far_name(node);
	free(node);
}

int node_set_name(struct node *node, const char *name, size_t length)
{
	char *far;

	if (!(node->flags & HAS_FAR_NAME) && length <= node->name_length) {
		memcpy(node->name, name, length);
		node->name[length] = '\0';
	} else {
		far = strndup(name, length);
		if (!far)
			return refuse(ENOMEM);
		free_far_name(node);
		memcpy(node->name, &far, sizeof(far));
		node->flags |= HAS_FAR_NAME;
	}
	node->name_length = (uint8_t)length;
	return 0;
}

void node_drop_sums(struct node *node)
{
	node->flags &= (uint8_t)~IS_SUMMED;
	if (!(node->flags & HAS_EXTRA))
		return;
	free(node->extra->sums);
	node->extra->sums = NULL;
	node_trim_extra(node);
}

void node_trim_extra(struct node *node)
{
	if (!(node->flags & (IS_PIECE | IS_SPARSE)) && is_zero(node->extra, sizeof(*node->extra))) {
		free(node->extra);
		node->extra = NULL;
		node->flags &= (uint8_t)~HAS_EXTRA;
	}
}

/* It takes the place of a lone checksum, or of a directory's table, which move into it. */
struct extra *node_extra(struct node *node)
{
	struct extra *extra;

	if (node->flags & HAS_EXTRA)
		return node->extra;
	extra = calloc(1, sizeof(*extra));
	if (!extra || (node->flags & IS_SUMMED && !(extra->sums = malloc(sizeof(*extra->sums))))) {
		free(extra);
		refuse(ENOMEM);
		return NULL;
	}
	if (extra->sums)
		*extra->sums = node->sum;
	if (S_ISDIR(node->mode))
		extra->names = node->names;
	node->extra = extra;
	node->flags |= HAS_EXTRA;
	return extra;
}

static void list_append(struct node **first, struct node *node)
{
	node->next = NULL;
	node->previous = *first ? (*first)->previous : node;
	if (*first)
		(*first)->previous = node->previous->next = node;
	else
		*first = node;
}

static void list_remove(struct node **first, struct node *node)
{
	(node->next ?: *first)->previous = node->previous;
	if (node == *first)
		*first = node->next;
	else
		node->previous->next = node->next;
}

void node_detach(struct catalog *catalog, struct node *node)
{
	if (!node_is_named(node)) {
		list_remove(node->died ? &catalog->removed : &catalog->drafts, node);
		return;
	}
	table_remove(names_of(node->parent), &node->by_name);
	table_trim(names_of(node->parent));
	list_remove(&node->parent->dir.first, node);
	node->parent->dir.subdirectories -= S_ISDIR(node->mode);
}

void node_attach(struct catalog *catalog, struct node *node, struct node *dir)
{
	node->flags &= (uint8_t)~IS_NAMELESS;
	node->parent = dir;
	node->name_hash = hash_name(catalog, node_name(node), node->name_length);
	table_insert(names_of(dir), &node->by_name);
	list_append(&dir->dir.first, node);
	dir->dir.subdirectories += S_ISDIR(node->mode);
}

void node_retire(struct catalog *catalog, struct node *node, uint64_t died)
{
	node->flags |= IS_NAMELESS;
	node->died = died;
	list_append(died ? &catalog->removed : &catalog->drafts, node);
}

void announce(struct catalog *catalog, uint32_t kind, const struct node *node, bool own)
{
	const bool of_name = kind == FAMFS_LINKED || kind == FAMFS_UNLINKED;

	if (catalog->observe && !node_is_internal(node))
		catalog->observe(catalog->context,
				 &(struct catalog_event){ .kind = kind,
							  .node = node_behind(node),
							  .entry = node,
							  .dir = of_name ? node->parent->id : 0,
							  .own = own });
}

void announce_change(struct catalog *catalog, const struct node *node, uint32_t what, bool own)
{
	if (catalog->observe)
		catalog->observe(catalog->context, &(struct catalog_event){ .kind = FAMFS_CHANGED,
									    .node = node,
									    .own = own,
									    .what = what });
}

void node_add(struct catalog *catalog, struct node *node)
{
	table_insert(&catalog->by_id, &node->by_id);
	catalog->highest_id = max_u64(catalog->highest_id, node->id);
}

struct node *catalog_find(const struct catalog *catalog, famfs_id id)
{
	if (id > catalog->highest_id)
		return NULL;
	for (struct link *at = table_chain(&catalog->by_id, hash_id(id)); at; at = at->next)
		if (container_of(at, struct node, by_id)->id == id)
			return container_of(at, struct node, by_id);
	return NULL;
}

struct node *catalog_lookup(const struct catalog *catalog, const struct node *dir, const char *name,
			    size_t length)
{
	const uint32_t hash = hash_name(catalog, name, length);

	for (struct link *at = table_chain(names_of(dir), hash); at; at = at->next) {
		struct node *node = container_of(at, struct node, by_name);

		if (node->name_hash == hash && node->name_length == length &&
		    !memcmp(node_name(node), name, length))
			return node;
	}
	return NULL;
}

static uint32_t reversed(uint32_t bits)
{
	bits = __builtin_bswap32(bits);
	bits = (bits & 0x0f0f0f0f) << 4 | (bits >> 4 & 0x0f0f0f0f);
	bits = (bits & 0x33333333) << 2 | (bits >> 2 & 0x33333333);
	return (bits & 0x55555555) << 1 | (bits >> 1 & 0x55555555);
}

/*
 * A name's rank is its hash with the bits that choose a bucket on top. So each bucket
 * holds one stretch of ranks, at any size of the table.
 */
#define RANK_LOW_BITS 30

static uint64_t rank_of(const struct catalog *catalog, const struct node *node)
{
	return (uint64_t)reversed(node->name_hash) << RANK_LOW_BITS |
	       checksum(catalog->seed, node_name(node), node->name_length) >> (64 - RANK_LOW_BITS);
}

struct node *catalog_next_entry(const struct catalog *catalog, const struct node *dir,
				uint64_t *cursor)
{
	const uint64_t end = UINT64_C(1) << (32 + RANK_LOW_BITS);
	const uint64_t stretch = end / (names_of(dir)->mask + 1);

	for (uint64_t from = *cursor; from < end; from = round_down(from, stretch) + stretch) {
		struct link *at =
			table_chain(names_of(dir), reversed((uint32_t)(from >> RANK_LOW_BITS)));
		struct node *first = NULL;
		uint64_t lowest = end;

		for (; at; at = at->next) {
			struct node *node = container_of(at, struct node, by_name);
			const uint64_t rank = rank_of(catalog, node);

			if (rank >= from && rank < lowest) {
				lowest = rank;
				first = node;
			}
		}
		if (first) {
			*cursor = lowest + 1;
			return first;
		}
	}
	return NULL;
}

struct node *node_walk(const struct node *top, const struct node *node)
{
	if (S_ISDIR(node->mode) && node->dir.first)
		return node->dir.first;
	while (node != top && !node->next)
		node = node->parent;
	return node == top ? NULL : node->next;
}

bool node_contains(const struct node *top, const struct node *node)
{
	if (top != node && (!S_ISDIR(top->mode) || !top->dir.first))
		return false;
	while (node && node != top)
		node = node->parent;
	return node;
}

char *node_path(const struct node *node)
{
	size_t length = 0;
	char *path;

	for (const struct node *at = node; at->parent; at = at->parent)
		length += at->name_length + 1U;
	path = calloc(1, length + 2);
	if (!path) {
		refuse(ENOMEM);
		return NULL;
	}
	path[0] = '/';
	for (const struct node *at = node; at->parent; at = at->parent) {
		length -= at->name_length + 1U;
		path[length] = '/';
		memcpy(path + length + 1, node_name(at), at->name_length);
	}
	return path;
}

struct claim *node_find_claim(const struct node *node, uint64_t owner)
{
	struct claim *claim = node->claims;

	while (claim && claim->owner != owner)
		claim = claim->next;
	return claim;
}

uint32_t node_claim(const struct node *node, uint64_t owner)
{
	const struct claim *claim = node_find_claim(node, owner);

	return claim ? claim->bits : 0;
}

const struct claim *node_other_claim(const struct node *node, uint64_t owner, uint32_t bits)
{
	for (const struct claim *claim = node->claims; claim; claim = claim->next)
		if (claim->owner != owner && (claim->bits & bits))
			return claim;
	return NULL;
}

static int count_claim(struct catalog *catalog, uint64_t owner, int sign)
{
	for (size_t i = 0; i < catalog->owners.count; i++) {
		struct owner *entry = &catalog->owners.at[i];

		if (entry->owner != owner)
			continue;
		entry->claims += (uint64_t)sign;
		if (!entry->claims)
			*entry = catalog->owners.at[--catalog->owners.count];
		return 0;
	}
	return array_push(&catalog->owners, (struct owner){ owner, 1 });
}

int node_set_claim(struct catalog *catalog, struct node *node, uint64_t owner, uint32_t bits)
{
	struct claim **at = &node->claims, *claim;

	while (*at && (*at)->owner != owner)
		at = &(*at)->next;
	claim = *at;
	catalog->wants += (uint64_t)(!!(bits & CLAIM_WANT) - (claim && claim->bits & CLAIM_WANT));
	if (claim && bits) {
		claim->bits = bits;
	} else if (claim) {
		*at = claim->next;
		*(claim->newer ? &claim->newer->older : &catalog->claims) = claim->older;
		if (claim->older)
			claim->older->newer = claim->newer;
		array_free(&claim->locks);
		free(claim);
		count_claim(catalog, owner, -1);
	} else if (bits) {
		claim = malloc(sizeof(*claim));
		if (!claim || count_claim(catalog, owner, 1)) {
			free(claim);
			return refuse(ENOMEM);
		}
		*claim = (struct claim){
			.older = catalog->claims, .node = node, .owner = owner, .bits = bits
		};
		if (claim->older)
			claim->older->newer = claim;
		*at = catalog->claims = claim;
	}
	return 0;
}

int catalog_new(const struct super *super, struct catalog **result)
{
	struct catalog *catalog = calloc(1, sizeof(*catalog));

	if (!catalog)
		return refuse(ENOMEM);
	catalog->seed = super->seed;
	catalog->understood = FEATURES_KNOWN;
	catalog->metadata = node_new(METADATA_ID, S_IFREG, "", 0);
	catalog->uses = node_new(USES_ID, S_IFREG, "", 0);
	catalog->mirror = node_new(MIRROR_ID, S_IFREG, "", 0);
	catalog->data_start = super->data_start;
	catalog->states[0] = DEVICE_ACTIVE;
	catalog->peak_size = super->pool_size;
	if (!catalog->metadata || !catalog->uses || !catalog->mirror ||
	    table_init(&catalog->by_id, hash_by_id) ||
	    space_init(&catalog->space, super->data_start, super->pool_size)) {
		catalog_free(catalog);
		return -ENOMEM;
	}
	node_count(catalog, catalog->metadata, 1);
	node_count(catalog, catalog->uses, 1);
	node_count(catalog, catalog->mirror, 1);
	*result = catalog;
	return 0;
}

void catalog_free(struct catalog *catalog)
{
	if (!catalog)
		return;
	for (struct claim *claim = catalog->claims, *older; claim; claim = older) {
		older = claim->older;
		array_free(&claim->locks);
		free(claim);
	}
	for (struct link *at = table_next(&catalog->by_id, NULL), *next; at; at = next) {
		next = table_next(&catalog->by_id, at);
		node_delete(container_of(at, struct node, by_id));
	}
	if (catalog->metadata)
		node_delete(catalog->metadata);
	if (catalog->uses)
		node_delete(catalog->uses);
	if (catalog->mirror)
		node_delete(catalog->mirror);
	for (uint32_t i = 0; i < FEATURES_MAX; i++)
		free(catalog->features[i]);
	table_free(&catalog->by_id);
	space_free(&catalog->space);
	array_free(&catalog->owners);
	array_free(&catalog->quotas);
	free(catalog);
}
