/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A committing host is stopped again and again, while another goes on. */
#include "fs/fs.h"
#include "support.h"

static volatile struct {
	uint64_t moves; /* that were acknowledged */
	bool stop;
} * shared;

/* Each move needs the one before it, so one that is lost or made twice fails the next. */
static void move_on(struct famfs *fs, const char *host, uint64_t move)
{
	OK(famfs_rename(fs, FAMFS_ROOT, text("%s%" PRIu64, host, move), FAMFS_ROOT,
			text("%s%" PRIu64, host, move + 1), FAMFS_NOREPLACE));
}

static void keep_committing(uint64_t unused)
{
	struct famfs *fs = open_host("frozen", 0);

	(void)unused;
	while (!shared->stop) {
		move_on(fs, "frozen", shared->moves);
		shared->moves++;
	}
	close_host(fs);
}

TEST(a_stopped_host_holds_up_no_change_and_loses_none)
{
	const uint64_t freezes = scaled(300, 10000);
	uint64_t moves = 0, in_turn = 0, in_checkpoint = 0;
	int64_t longest = 0;
	struct famfs *fs;
	pid_t child;

	new_pool(32 * MIB);
	shared = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	fs = open_host("a", FAMFS_MANUAL);
	/* So that checkpoints take a good share of the time. */
	for (uint32_t i = 0; i < 3000; i++)
		OK(famfs_create(fs, FAMFS_ROOT, text("%0100u", i), NULL, NULL));
	OK(famfs_mkdir(fs, FAMFS_ROOT, "frozen0", NULL, NULL)
		   ?: famfs_mkdir(fs, FAMFS_ROOT, "a0", NULL, NULL));
	child = start_child(keep_committing, 0);
	for (uint64_t freeze = 0; freeze < freezes; freeze++) {
		const uint64_t generation = info_of(fs).generation, before = shared->moves;
		bool is_in_checkpoint;

		while (shared->moves == before)
			assert_int_equal(waitpid(child, NULL, WNOHANG), 0);
		usleep((useconds_t)random_below(1000));
		/* Chance alone would seldom meet one. */
		while (freeze % 50 == 49 && !ticket_is_taken(&fs->ticket))
			assert_int_equal(waitpid(child, NULL, WNOHANG), 0);
		kill(child, SIGSTOP);
		await_stop(child);
		in_turn += desk_get(&fs->volume, 1, DESK_TURN, TURN_BALLOT) & TURN_BUSY;
		is_in_checkpoint = desk_get(&fs->volume, 1, DESK_TICKET, TICKET_NUMBER) & 1;
		in_checkpoint += is_in_checkpoint;
		/* Now and then for so long that all the log's space is reused behind its back. */
		for (uint32_t i = 0; i < 3 || ((is_in_checkpoint || freeze % 50 == 0) &&
					       info_of(fs).generation < generation + 4);
		     i++) {
			const int64_t began = machine_clock();

			move_on(fs, "a", moves++);
			longest = (int64_t)max_u64(longest, machine_clock() - began);
		}
		kill(child, SIGCONT);
	}
	shared->stop = true;
	expect_child_ok(child);
	stat_of(fs, text("frozen%" PRIu64, shared->moves));
	assert_int_equal(usage_of(fs).directories, 3);
	expect_clean();
	print_message("%" PRIu64 " freezes, %" PRIu64 " in a turn and %" PRIu64
		      " in a checkpoint; the longest of %" PRIu64 " changes took %.1f ms\n",
		      freezes, in_turn, in_checkpoint, moves, (double)longest / MILLISECOND);
	assert_true(in_turn);
}

/* No handle polls, so whatever one sees of the other, its own call has fetched. */
TEST(an_open_sees_what_another_host_has_just_closed)
{
	struct famfs *hosts[2];

	new_pool(32 * MIB);
	hosts[0] = open_host("a", FAMFS_MANUAL);
	hosts[1] = open_host("b", FAMFS_MANUAL);
	put_file(hosts[0], "f", 1, 0);
	for (uint64_t n = 1; n < scaled(2000, 100000); n++) {
		const uint64_t size = 1 + random_below(20000);
		const famfs_id id = stat_of(hosts[!(n % 2)], "f").id;
		struct famfs_file *file;
		uint8_t *bytes;

		if (random_below(2)) {
			put_file(hosts[n % 2], "f", size, n);
			EXPECT_FILE(hosts[!(n % 2)], "f", size, n);
			continue;
		}
		OK(famfs_truncate(file = open_file(hosts[n % 2], "f", FAMFS_WRITE), 0));
		OK(famfs_write(file, bytes = bytes_of(n, size), size, 0));
		OK(famfs_file_close(file) ?: famfs_file_open(hosts[!(n % 2)], id, 0, &file));
		assert_int_equal(OK(file_holds(file, size, n)), 1);
		OK(famfs_file_close(file));
		free(bytes);
	}
}

RUN(CASE(a_stopped_host_holds_up_no_change_and_loses_none),
    CASE(an_open_sees_what_another_host_has_just_closed))
