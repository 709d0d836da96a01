/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "base/spans.h"

int extents_add(extent_array *list, uint64_t offset, uint64_t length)
{
	while (length) {
		struct famfs_extent *last = list->count ? &list->at[list->count - 1] : NULL;
		uint64_t part = min_u64(length, EXTENT_MAX);

		if (list->count && last->length < EXTENT_MAX &&
		    offset == (last->offset ? last->offset + last->length : 0)) {
			part = min_u64(part, EXTENT_MAX - last->length);
			last->length += part;
		} else if (array_push(list, (struct famfs_extent){ offset, part })) {
			return -ENOMEM;
		}
		offset += offset ? part : 0;
		length -= part;
	}
	return 0;
}

int extents_slice(extent_array *list, const struct famfs_extent *from, size_t count, uint64_t start,
		  uint64_t length)
{
	for (size_t i = 0; i < count && length; i++) {
		uint64_t part;

		if (start >= from[i].length) {
			start -= from[i].length;
			continue;
		}
		part = min_u64(length, from[i].length - start);
		if (extents_add(list, from[i].offset ? from[i].offset + start : 0, part))
			return -ENOMEM;
		start = 0;
		length -= part;
	}
	return 0;
}

int spans_set(struct spans *spans, const struct famfs_extent *extents, size_t count, uint64_t limit)
{
	if (count > spans->list.count && array_reserve(&spans->list, count - spans->list.count))
		return -ENOMEM;
	spans->list.count = 0;
	spans->length = 0;
	for (size_t i = 0; i < count && spans->length < limit; i++) {
		const uint64_t length = min_u64(extents[i].length, limit - spans->length);

		spans->list.at[spans->list.count++] =
			(struct span){ spans->length, extents[i].offset, length };
		spans->length += length;
	}
	return 0;
}

int spans_add(struct spans *spans, uint64_t offset, uint64_t length)
{
	if (array_push(&spans->list, (struct span){ spans->length, offset, length }))
		return -ENOMEM;
	spans->length += length;
	return 0;
}

void spans_free(struct spans *spans)
{
	array_free(&spans->list);
	spans->length = 0;
}

struct span spans_find(const struct spans *spans, uint64_t start, uint64_t end)
{
	size_t low = 0, high = spans->list.count;
	const struct span *found;
	uint64_t skip;

	if (start >= end || start >= spans->length)
		return (struct span){ start, 0, 0 };
	while (high - low > 1) {
		const size_t middle = low + (high - low) / 2;

		if (spans->list.at[middle].start <= start)
			low = middle;
		else
			high = middle;
	}
	found = &spans->list.at[low];
	skip = start - found->start;
	return (struct span){ start, found->offset ? found->offset + skip : 0,
			      min_u64(found->length - skip, end - start) };
}
