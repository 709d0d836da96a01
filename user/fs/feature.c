/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Turning a feature of the format on, while the pool is in use. */
#include "fs/fs.h"

static int enable_feature(struct famfs *fs, uint32_t bit, const char *name)
{
	struct txn txn = { .records = 2 * LINE };
	int err = txn_begin(fs, &txn);

	if (err)
		return err;
	/* A process that joins after this look finds the record, and is refused by its name. */
	err = hosts_read_seats(&fs->hosts, &fs->seats);
	for (size_t i = 0; i < fs->seats.count && !err; i++) {
		const struct seat *seat = &fs->seats.at[i];
		struct slot slot;

		if (seat->terms != WORD_BAD && seat->terms & bit)
			continue;
		hosts_read_slot(&fs->hosts, seat->slot, &slot);
		err = fail(EBUSY, "host %s runs a famfs that lacks the feature \"%s\"; upgrade it",
			   slot.name, name);
	}
	if (!err && !txn.catalog->features[__builtin_ctz(bit)])
		err = txn_put(&txn, &(struct record){ .type = RECORD_FEATURE,
						      .bits = bit,
						      .tail = name,
						      .tail_length = strlen(name) });
	err = txn_commit(&txn, err);
	txn_end(&txn);
	return err;
}

int fs_enable_feature(struct famfs *fs, uint32_t bit, const char *name)
{
	return txn_retry(enable_feature(fs, bit, name));
}
