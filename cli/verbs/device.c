// SPDX-License-Identifier: LGPL-2.1-or-later
/* The verbs device, grow and defrag. */
#include "verbs.h"

#include <unistd.h>

#include "lib/daxmode.h"
#include "lib/devices.h"
#include "lib/findings.h"
#include "lib/progress.h"

#define RETRY_US 200000

static int open_for_changes(const char *text, struct target *target, struct famfs **fs)
{
	const int err = target_find(text, target) ?: target_open(target, 0, fs);

	/* So that the mount shows the change on return. */
	if (!err && target->mount)
		pool_behind(target->fd);
	return err;
}

static int list(const char *text, bool json)
{
	struct famfs_device *devices;
	json_object *items = NULL;
	struct target target;
	size_t count;
	const int err = (pools_only_read(), target_find(text, &target))
				?: devices_of(&target, FAMFS_OBSERVE, &devices, &count);

	if (err)
		return fail(text, err);
	if (json)
		items = json_new_list();
	else
		printf("%3s %10s %10s %10s  %-6s  %-7s  %s\n", "#", "SIZE", "USED", "FREE", "ROLE",
		       "STATE", "DEVICE");
	for (const struct famfs_device *device = devices; device < devices + count; device++) {
		if (json) {
			device_json(device, json_item(items));
			continue;
		}
		printf("%3" PRIu32 " %10s %10s %10s  %-6s  %-7s  ", device->number,
		       size_words(device->size).text, size_words(device->used).text,
		       size_words(device->free).text, device_role_word(device),
		       device_state_word(device));
		print_name(device->path);
		putchar('\n');
	}
	if (json)
		json_print(items);
	else
		devices_warn(text, devices, count);
	free(devices);
	return EXIT_SUCCESS;
}

static int add(const struct args *args, uint64_t size, bool force, bool set_mode)
{
	struct target target;
	struct famfs *fs;
	int err = open_for_changes(args->operands[1], &target, &fs);

	if (err)
		return fail(args->operands[1], err);
	for (int i = 2; i < args->count; i++) {
		const char *path = args->operands[i];

		err = check_not_mistyped(path)
			      ?: set_mode ? dax_set_mode(path, ONLINE_TAKE_OFFLINE)
					  : 0;
		err = err ?: famfs_add_device(fs, path, size, force ? FAMFS_FORMAT_FORCE : 0);
		if (err)
			return fail(path, err);
	}
	return EXIT_SUCCESS;
}

/* What a removal is waiting for is said once. */
struct said {
	char **lines;
	size_t count;
};

static void report_once(void *context, const struct famfs_finding *finding)
{
	char *line = text_of("%s/%s", finding->what, finding->path ?: "");
	struct said *said = context;

	for (size_t i = 0; i < said->count && finding->kind == FAMFS_NOTE; i++)
		if (!strcmp(said->lines[i], line)) {
			free(line);
			return;
		}
	if (finding->kind == FAMFS_NOTE) {
		said->lines = must(reallocarray(said->lines, said->count + 1, sizeof(char *)));
		said->lines[said->count++] = line;
		progress_clear();
		complain(finding->path, "%s; waiting", finding->what);
	} else {
		free(line);
		report_finding(NULL, finding);
	}
}

static void expect_progress(struct famfs *fs, const char *device)
{
	struct famfs_device *devices;
	uint32_t number;
	size_t count;

	if (famfs_devices(fs, &devices, &count))
		return;
	for (size_t i = 0; i < count && !device_number(devices, count, device, &number); i++)
		if (devices[i].number == number)
			progress_expect(devices[i].used);
	free(devices);
}

static int open_without_hub(const char *pool, const char **device, char number[16],
			    struct famfs **fs)
{
	const int old = famfs_replace_hub(pool, *device, NULL);
	int err;

	if (old < 0)
		return old;
	snprintf(number, 16, "#%d", old);
	*device = number;
	err = pool_get(pool, 0, fs);
	return err == -EUCLEAN ? because(err,
					 "it is the hub now, but its copy of the log has gaps; run "
					 "`famfs fsck --repair`, and then remove '%s' again",
					 number)
			       : err;
}

static int remove_one(const char *text, const char *device, bool is_lost, double timeout)
{
	const double end = seconds_now() + timeout;
	struct said said = { 0 };
	struct target target;
	char number[16];
	struct famfs *fs;
	int err = open_for_changes(text, &target, &fs);

	if (err == -EHOSTDOWN && is_lost)
		err = open_without_hub(target.pool, &device, number, &fs);
	if (err)
		return fail(text, err);
	expect_progress(fs, device);
	while ((err = famfs_remove_device(fs, device, is_lost ? FAMFS_DEVICE_LOST : 0, report_once,
					  progress_add, &said)) == -EAGAIN &&
	       (timeout < 0 || seconds_now() < end))
		usleep(RETRY_US);
	while (said.count)
		free(said.lines[--said.count]);
	free(said.lines);
	if (err == -EAGAIN)
		return complain(device, "%s; the same command goes on from here", why(err));
	return err ? fail(device, err) : EXIT_SUCCESS;
}

static int run_device(struct args *args)
{
	bool json = false, force = false, is_lost = false, set_mode = false;
	double timeout = -1;
	uint64_t size = 0;
	const struct flag flags[] = {
		{ 'f', "force", NULL, NULL, &force, "add: overwrite a file system" },
		{ 's', "size", "SIZE", parse_pool_size, &size, "add: create a pool file" },
		{ 'M', "set-daxmode", NULL, NULL, &set_mode,
		  "add: first put the device in devdax mode" },
		{ 0, "lost", NULL, NULL, &is_lost,
		  "remove: it is gone for all hosts; give its files up" },
		{ 't', "timeout", "SECONDS", parse_seconds, &timeout,
		  "remove: wait no longer for what is in use" },
		JSON_FLAG(&json),
		{ 0 },
	};
	const char *action;

	parse_args(args, flags, 2, MANY);
	action = args->operands[0];
	if (!strcmp(action, "list") && args->count == 2)
		return list(args->operands[1], json);
	if (!strcmp(action, "add") && args->count > 2)
		return add(args, size, force, set_mode);
	if (!strcmp(action, "remove") && args->count == 3)
		return remove_one(args->operands[1], args->operands[2], is_lost, timeout);
	bad_usage(args, "give list POOL, add POOL DEVICE..., or remove POOL DEVICE");
}

static int run_grow(struct args *args)
{
	uint64_t size = 0;
	const struct flag flags[] = {
		{ 's', "size", "SIZE", parse_pool_size, &size,
		  "first make the pool file so large" },
		{ 0 },
	};
	struct famfs_info before, after;
	struct target target;
	struct famfs *fs;
	int err;

	parse_args(args, flags, 1, 1);
	err = open_for_changes(args->operands[0], &target, &fs) ?: famfs_info(fs, &before);
	err = err ?: famfs_grow(fs, size && !target.mount ? target.pool : NULL, size) ?: famfs_info(fs, &after);
	if (err)
		return fail(args->operands[0], err);
	print_name(target.pool);
	if (after.pool_size > before.pool_size)
		printf(": grown from %s to %s\n", size_words(before.pool_size).text,
		       size_words(after.pool_size).text);
	else
		printf(": stays at %s, as no device has more\n", size_words(after.pool_size).text);
	return EXIT_SUCCESS;
}

static int run_defrag(struct args *args)
{
	bool json = false;
	const struct flag flags[] = { JSON_FLAG(&json), { 0 } };
	struct famfs_verdict verdict;
	json_object *report;
	struct target target;
	struct famfs *fs;
	int err;

	parse_args(args, flags, 1, 1);
	err = open_for_changes(args->operands[0], &target, &fs);
	if (err)
		return fail(args->operands[0], err);
	report = json ? json_new() : NULL;
	err = famfs_defrag(fs, report_finding, NULL, json ? json_list(report, "findings") : NULL,
			   &verdict);
	if (err) {
		json_object_put(report);
		return fail(args->operands[0], err);
	}
	if (json) {
		json_number(report, "moved", verdict.bytes);
		json_number(report, "scattered", verdict.unchecked);
		json_print(report);
	} else {
		print_name(target.pool);
		printf(": %s moved; %" PRIu64 " files are still scattered\n",
		       size_words(verdict.bytes).text, verdict.unchecked);
	}
	return EXIT_SUCCESS;
}

const struct verb verb_device = {
	.name = "device",
	.run = run_device,
	.synopsis = "list [--json] POOL|DIR\n   or: famfs device add [-f] [-s SIZE] POOL|DIR "
		    "DEVICE...\n"
		    "   or: famfs device remove [--lost] [-t SECONDS] POOL|DIR DEVICE",
	.summary =
		"List, add or remove a pool's devices, while it is in use.\n"
		"A removal moves all to the others, and waits for files that are in use. It can "
		"be\n"
		"interrupted and run again, or called off by add. DEVICE may be '#' and its number",
};

const struct verb verb_grow = {
	.name = "grow",
	.run = run_grow,
	.synopsis = "[-s SIZE] POOL|DIR",
	.summary = "Take in what a pool's devices or files have gained",
};

const struct verb verb_defrag = {
	.name = "defrag",
	.run = run_defrag,
	.synopsis = "[--json] POOL|DIR",
	.summary = "Move data so that huge pages can map it.\n"
		   "It also gathers the free space. Files that are in use stay where they are",
};
