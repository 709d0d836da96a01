/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include <fcntl.h>

#include "fs/fs.h"
#include "support.h"

char pool[32];
int pool_fd = -1;
static ARRAY(struct famfs *) handles;
static __thread uint64_t random_state;
static bool in_child;

int64_t expect_result(int64_t result, int code, const char *words, const char *call,
		      const char *file, int line)
{
	const char *said = result < 0 ? famfs_strerror((int)result) : "success";

	if (code ? result == -code && strstr(said, words) : result >= 0)
		return result;
	fprintf(stderr, "%s:%d: %s gave %" PRId64 " (%s), not %d (%s)\n", file, line, call, result,
		said, -code, words);
	if (!in_child)
		_fail(file, line);
	abort();
}

uint64_t scaled(uint64_t quick, uint64_t full)
{
	return getenv("SOAK") ? full : quick;
}

void random_seed(uint64_t seed)
{
	random_state = mix64(seed);
}

uint64_t random_below(uint64_t limit)
{
	return mix64(random_state += UINT64_C(0x9e3779b97f4a7c15)) % limit;
}

const char *text(const char *format, ...)
{
	static __thread char buffers[4][300];
	static __thread uint32_t turn;
	char *buffer = buffers[turn++ % COUNT(buffers)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(buffer, sizeof(buffers[0]), format, arguments);
	va_end(arguments);
	return buffer;
}

void blank_pool(uint64_t size)
{
	close_all(NULL);
	pool_fd = memfd_create("pool", MFD_CLOEXEC);
	assert_return_code(ftruncate(pool_fd, (off_t)size), errno);
	snprintf(pool, sizeof(pool), "/proc/self/fd/%d", pool_fd);
}

void new_pool(uint64_t size)
{
	blank_pool(size);
	OK(famfs_format(pool, &(struct famfs_format_options){ .host = "a" }));
}

void used_pool(uint64_t size)
{
	uint8_t *memory;

	blank_pool(size);
	memory = mmap(NULL, size, PROT_WRITE, MAP_SHARED, pool_fd, 0);
	memset(memory, 0xa5, size);
	munmap(memory, size);
	OK(famfs_format(pool, &(struct famfs_format_options){ .host = "a" }));
}

static void flip_bits_in(int fd, uint64_t offset, uint8_t bits)
{
	uint8_t byte;

	assert_int_equal(pread(fd, &byte, 1, (off_t)offset), 1);
	byte ^= bits;
	assert_int_equal(pwrite(fd, &byte, 1, (off_t)offset), 1);
}

void flip_bits(uint64_t offset, uint8_t bits)
{
	flip_bits_in(pool_fd, offset, bits);
}

void lose_frame(uint64_t position)
{
	struct famfs *fs = open_host("a", FAMFS_OBSERVE | FAMFS_MANUAL);
	const struct generation *generation = &fs->log.generation;
	const struct media_pair pair =
		generation_pair(generation, generation_line(generation, position));

	for (uint32_t copy = 0; copy < COPIES; copy++) {
		const uint64_t at = pair.offset[copy];
		const int fd =
			open(pool_device(fs->volume.pool, FAMFS_DEVICE_OF(at))->path, O_RDWR);

		flip_bits_in(fd, FAMFS_WITHIN_DEVICE(at), 1);
		close(fd);
	}
	close_host(fs);
}

struct famfs *open_host(const char *name, uint32_t flags)
{
	struct famfs *fs;

	OK(famfs_open(pool, &(struct famfs_options){ .host = name, .flags = flags }, &fs));
	OK(array_push(&handles, fs));
	return fs;
}

void close_host(struct famfs *fs)
{
	for (size_t i = 0; i < handles.count; i++)
		if (handles.at[i] == fs)
			handles.at[i] = handles.at[--handles.count];
	famfs_close(fs);
}

int evict(const char *by, const char *host)
{
	return famfs_evict(pool, &(struct famfs_options){ .host = by }, host);
}

int close_all(void **state)
{
	(void)state;
	while (handles.count)
		famfs_close(handles.at[--handles.count]);
	if (pool_fd >= 0)
		close(pool_fd);
	pool_fd = -1;
	return 0;
}

void need_real_kernel(const char *for_what)
{
	if (!getenv("TEST_EMULATOR"))
		return;
	print_message("the emulator lacks %s\n", for_what);
	skip();
}

pid_t start_child(void (*run)(uint64_t argument), uint64_t argument)
{
	const pid_t child = fork();

	assert_return_code(child, errno);
	if (child)
		return child;
	in_child = true;
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	signal(SIGSEGV, SIG_DFL);
	alarm(600);
	run(argument);
	_exit(0);
}

void expect_child_ok(pid_t child)
{
	int status;

	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

void kill_child(pid_t child)
{
	int status;

	kill(child, SIGKILL);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

void await_stop(pid_t child)
{
	int status;

	assert_int_equal(waitpid(child, &status, WUNTRACED), child);
	assert_true(WIFSTOPPED(status));
}

uint8_t *bytes_of(uint64_t seed, uint64_t size)
{
	uint64_t *words = malloc(size + sizeof(uint64_t));

	assert_non_null(words);
	seed = mix64(seed + 1);
	for (uint64_t i = 0; i <= size / sizeof(uint64_t); i++)
		words[i] = (seed + i * UINT64_C(0x9e3779b97f4a7c15)) | 1;
	return (uint8_t *)words;
}

int try_put_file(struct famfs *fs, famfs_id dir, const char *name, uint64_t size, uint64_t seed)
{
	struct famfs_file *draft;
	uint8_t *bytes;
	int err = famfs_draft(fs, size, NULL, &draft);

	if (err)
		return err;
	bytes = bytes_of(seed, size);
	err = famfs_fill(draft, bytes, NULL) ?: famfs_publish(draft, dir, name, 0);
	free(bytes);
	OK(famfs_file_close(draft));
	return err;
}

famfs_id put_file(struct famfs *fs, const char *name, uint64_t size, uint64_t seed)
{
	OK(try_put_file(fs, FAMFS_ROOT, name, size, seed));
	return stat_of(fs, name).id;
}

int file_holds(struct famfs_file *file, uint64_t size, uint64_t seed)
{
	uint8_t *wanted = bytes_of(seed, size), *found = malloc(size + 1);
	const int64_t got = famfs_read(file, found, size + 1, 0);
	const bool same = (uint64_t)got == size && !memcmp(wanted, found, size);

	free(wanted);
	free(found);
	return got < 0 ? (int)got : same;
}

int path_holds(struct famfs *fs, const char *path, uint64_t size, uint64_t seed)
{
	struct famfs_file *file;
	struct famfs_stat st;
	int result = famfs_sync(fs) ?: famfs_resolve(fs, path, 0, &st);

	result = result ?: famfs_file_open(fs, st.id, 0, &file);
	if (result)
		return result;
	result = file_holds(file, size, seed);
	famfs_file_close(file);
	return result;
}

struct famfs_stat stat_of(struct famfs *fs, const char *path)
{
	struct famfs_stat st;

	OK(famfs_sync(fs) ?: famfs_resolve(fs, path, FAMFS_NOFOLLOW, &st));
	return st;
}

struct famfs_file *open_file(struct famfs *fs, const char *path, uint32_t flags)
{
	struct famfs_file *file;

	OK(famfs_file_open(fs, stat_of(fs, path).id, flags, &file));
	return file;
}

struct famfs_file *create_file(struct famfs *fs, const char *name)
{
	OK(famfs_create(fs, FAMFS_ROOT, name, NULL, NULL));
	return open_file(fs, name, FAMFS_WRITE);
}

struct famfs_usage usage_of(struct famfs *fs)
{
	struct famfs_usage usage;

	OK(famfs_usage(fs, &usage));
	return usage;
}

struct famfs_info info_of(struct famfs *fs)
{
	struct famfs_info info;

	OK(famfs_sync(fs) ?: famfs_info(fs, &info));
	return info;
}

void pass_checkpoints(struct famfs *fs)
{
	for (uint64_t end = info_of(fs).generation + 2; info_of(fs).generation < end;)
		OK(famfs_setattr(fs, FAMFS_ROOT, NULL));
}

struct famfs_verdict check_pool(uint32_t flags)
{
	struct famfs_verdict verdict;

	OK(famfs_check(pool, &(struct famfs_options){ .host = "a" }, flags, NULL, NULL, &verdict));
	return verdict;
}

void expect_clean(void)
{
	assert_int_equal(check_pool(0).damaged, 0);
}
