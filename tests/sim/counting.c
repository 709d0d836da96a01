/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Hosts add rows to one file: under range locks with a journal, as SQLite does, or by appending. */
#include "model.h"

#include "fs/fs.h"

#define ROUNDS 8
#define ROWS_MAX (ROUNDS * 4 * PROCESSES)
#define ROWS_AT (2 * PAGE + 8) /* the count is at 0, and a hole lies between */

/* The bytes that SQLite locks. */
enum {
	PENDING_BYTE = 0x40000000,
	RESERVED_BYTE,
	SHARED_FIRST,
	SHARED_SIZE = 510
};

static struct {
	famfs_id id;
	uint64_t rows[ROWS_MAX], last_row;
	uint64_t surely, possibly; /* bounds of the count */
	bool syncs;		   /* or else only an unlock publishes */
} table;

static void create_table(void)
{
	struct famfs *fs = open_pool(0);

	REQUIRE(!famfs_create(fs, FAMFS_ROOT, "table", NULL, &table.id), "making the table");
	famfs_close(fs);
}

static int put_word(struct famfs_file *file, uint64_t word, uint64_t offset)
{
	const int64_t done = famfs_write(file, &word, sizeof(word), offset);

	return done < 0 ? (int)done : 0;
}

static int lock(struct famfs_file *file, uint32_t type, uint64_t start, uint64_t length)
{
	const struct famfs_range range = { start, length, type };
	int err;

	/* The holder may have crashed, or be frozen. */
	for (uint32_t tries = 0;
	     (err = famfs_lock_range(file, &range, FAMFS_LOCK_TRY)) == -EAGAIN && tries < 8;
	     tries++)
		sim_sleep(100 * MICROSECOND);
	return err;
}

static int lock_to_read(struct famfs_file *file)
{
	return lock(file, FAMFS_LOCK_SHARED, PENDING_BYTE, 1)
		       ?: lock(file, FAMFS_LOCK_SHARED, SHARED_FIRST, SHARED_SIZE)
				  ?: lock(file, FAMFS_UNLOCK, PENDING_BYTE, 1);
}

static int lock_to_write(struct famfs_file *file)
{
	return lock(file, FAMFS_LOCK_EXCLUSIVE, PENDING_BYTE, 1)
		       ?: lock(file, FAMFS_LOCK_EXCLUSIVE, SHARED_FIRST, SHARED_SIZE);
}

static uint64_t size_with(uint64_t count)
{
	return count ? ROWS_AT + count * 8 : 0;
}

static int roll_back(struct famfs *fs, struct famfs_file *file, famfs_id id)
{
	struct famfs_file *journal;
	uint64_t count;
	int64_t got = famfs_file_open(fs, id, 0, &journal);
	int err;

	if (got)
		return (int)got;
	got = famfs_read(journal, &count, sizeof(count), 0);
	famfs_file_close(journal);
	/* An empty journal's writer did not get to the table. */
	err = got <= 0 ? (int)got : put_word(file, count, 0) ?: famfs_truncate(file, size_with(count));
	return err ?: famfs_unlink(fs, FAMFS_ROOT, "journal");
}

/* With the shared lock. A journal whose writer has no lock is from one that died. */
static int recover(struct famfs *fs, struct famfs_file *file)
{
	struct famfs_range writer = { RESERVED_BYTE, 1, FAMFS_LOCK_EXCLUSIVE };
	struct famfs_stat st;
	int err = famfs_lookup(fs, FAMFS_ROOT, "journal", &st) ?: famfs_test_range(file, &writer);

	if (!err && writer.type == FAMFS_UNLOCK)
		err = lock_to_write(file)	      ?: famfs_lookup(fs, FAMFS_ROOT, "journal", &st)
						      ?: roll_back(fs, file, st.id);
	return err == -ENOENT ? 0 : err;
}

static int read_table(struct famfs_file *file, uint64_t *count)
{
	uint64_t words[ROWS_AT / 8 + ROWS_MAX];
	const int64_t got = famfs_read(file, words, sizeof(words), 0);

	if (got < 0)
		return (int)got;
	*count = got ? words[0] : 0;
	REQUIRE(*count >= table.surely && *count <= table.possibly,
		"the count is %" PRIu64 ", not %" PRIu64, *count, table.surely);
	REQUIRE((uint64_t)got == size_with(*count), "the table's size does not fit its count");
	REQUIRE(!got || (is_zero(words + 1, ROWS_AT - 8) &&
			 !memcmp(words + ROWS_AT / 8, table.rows, *count * 8)),
		"the table has a wrong row");
	table.surely = table.possibly = *count;
	return 0;
}

static int write_journal(struct famfs *fs, uint64_t count)
{
	struct famfs_change create = { .kind = FAMFS_CREATE,
				       .flags = FAMFS_AND_OPEN | FAMFS_REPLACE,
				       .dir = FAMFS_ROOT,
				       .name = "journal" };
	int err = famfs_commit(fs, &create, 1, 0);

	if (err)
		return err;
	err = put_word(create.file, count, 0);
	return famfs_file_close(create.file) ?: err;
}

/* The removal of the journal is the commit. */
static int add_row(struct famfs *fs, struct famfs_file *file, uint64_t count)
{
	int err = lock(file, FAMFS_LOCK_EXCLUSIVE, RESERVED_BYTE, 1) ?: write_journal(fs, count);

	err = err ?: lock_to_write(file);
	if (err)
		return err;
	table.rows[count] = ++table.last_row;
	err = put_word(file, count + 1, 0)
		      ?: put_word(file, table.rows[count], ROWS_AT + count * 8);
	if (err || (table.syncs && (err = famfs_fsync(file))))
		return err;
	table.possibly = count + 1;
	err = famfs_unlink(fs, FAMFS_ROOT, "journal");
	table.surely += !err;
	return err;
}

static struct famfs *open_table(struct famfs_file **file)
{
	struct famfs *fs;
	int err;

	current->host->boot += current->host->is_down;
	current->host->is_down = false;
	fs = open_pool(0);
	if (!fs)
		return NULL;
	err = famfs_file_open(fs, table.id, FAMFS_WRITE, file);
	EXPECT(err, "opening the table");
	if (err)
		famfs_close(fs);
	return err ? NULL : fs;
}

static void count_with_journal(void)
{
	struct famfs_file *file;
	struct famfs *fs = open_table(&file);
	int err = 0;

	for (uint32_t round = 0; fs && !err && round < ROUNDS; round++) {
		uint64_t count = 0;

		err = lock_to_read(file) ?: recover(fs, file) ?: read_table(file, &count);
		err = err ?: add_row(fs, file, count);
		if (err == -EAGAIN && !calm)
			err = 0;
		err = err ?: lock(file, FAMFS_UNLOCK, 0, 0);
		EXPECT(err, "adding a row");
		current->drowsiness = 0;
		sim_sleep((int64_t)random_below(3 * MILLISECOND));
	}
	famfs_close(fs);
}

static void start_again(struct process *process, enum fault fault)
{
	(void)fault;
	if (!one_in(4))
		spawn(process->host, count_with_journal)->wakes_at =
			sim_now() + (MICROSECOND << random_below(20));
}

static void come_back(void)
{
	famfs_close(open_pool(0));
}

static void run_counters(void (*count)(void), void (*check)(void))
{
	plan.processes = (uint32_t)min_u64(plan.processes, 6);
	plan.hosts = (uint32_t)min_u64(plan.hosts, 4);
	format_pool(1);
	calm = true;
	run_on(&hosts[0], create_table);
	calm = false;
	for (uint32_t i = 0; i < (table.syncs ? plan.processes : plan.hosts); i++)
		spawn(&hosts[i % plan.hosts], count);
	run_all();
	calm = true;
	for (uint32_t i = 0; i < plan.hosts; i++)
		run_on(&hosts[i], come_back);
	run_on(&hosts[0], check);
}

static void begin(void)
{
	memset(&table, 0, sizeof(table));
	table.syncs = plan.faults || plan.fault_at[0] || plan.failing_allocation || one_in(2);
}

void story_journal(void)
{
	begin();
	plan.fault_rate *= 3;
	on_death = start_again;
	run_counters(count_with_journal, count_with_journal);
}

/* A row is its process and its number there. table.rows has how many of each must last. */
static void append_rows(void)
{
	const uint64_t who = (uint64_t)(current - processes);
	struct famfs_file *file;
	struct famfs *fs = open_table(&file);
	uint64_t made = 0;

	for (uint32_t round = 0; fs && round < ROUNDS; round++) {
		const int err = put_word(file, who << 32 | (made + 1), FAMFS_APPEND);

		/* The holder may have stalled. */
		if (err != -EBUSY)
			EXPECT(err, "appending");
		made += !err;
		if (one_in(4) && !famfs_fsync(file))
			table.rows[who] = made;
		current->drowsiness = 0;
		sim_sleep((int64_t)random_below(MILLISECOND));
		famfs_poll(fs);
	}
	if (fs && !famfs_file_close(file))
		table.rows[who] = made;
	famfs_close(fs);
}

static void check_appended(void)
{
	uint64_t rows[ROWS_MAX], found[PROCESSES] = { 0 };
	struct famfs_file *file = NULL;
	struct famfs *fs = open_table(&file);
	const int64_t got = famfs_read(file, rows, sizeof(rows), 0);

	for (int64_t i = 0; i < got / 8; i++)
		REQUIRE(rows[i] >> 32 < PROCESSES && (uint32_t)rows[i] == ++found[rows[i] >> 32],
			"an appended row is wrong, or out of order");
	for (uint32_t who = 0; who < PROCESSES; who++)
		REQUIRE(found[who] >= table.rows[who], "an appended row is lost");
	famfs_close(fs);
}

/* All keep the file open, and the right to its size goes round. */
void story_appending(void)
{
	begin();
	run_counters(append_rows, check_appended);
}
