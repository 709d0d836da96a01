// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/survey.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "mount/times.h"

#define PINS_SHOWN 10

static int ask_server(int fd, struct survey *survey)
{
	struct call call = { 0 };
	int err = mount_call(fd, CALL_USAGE, &call);

	survey->usage = call.usage;
	if (!err)
		err = mount_call(fd, CALL_MOUNT, &call);
	survey->info = call.mount.info;
	if (!err)
		err = mount_list(fd, CALL_HOSTS, sizeof(*survey->hosts), (void **)&survey->hosts,
				 &survey->host_count);
	return err
		       ?: mount_list(fd, CALL_PINS, sizeof(*survey->pins), (void **)&survey->pins,
				     &survey->pin_count);
}

static int ask_pool(struct famfs *fs, struct survey *survey)
{
	int err = famfs_usage(fs, &survey->usage) ?: famfs_info(fs, &survey->info);

	if (!err)
		err = famfs_hosts(fs, &survey->hosts, &survey->host_count);
	return err ?: famfs_pins(fs, &survey->pins, &survey->pin_count);
}

int survey_take(const struct target *target, uint32_t flags, struct survey *survey)
{
	struct famfs *fs;

	*survey = (struct survey){ 0 };
	if (target->mount)
		return ask_server(target->fd, survey);
	return target_open(target, flags, &fs) ?: ask_pool(fs, survey);
}

void survey_free(struct survey *survey)
{
	free(survey->hosts);
	free(survey->pins);
}

static const char *reason_word(const struct famfs_pin *pin)
{
	if (pin->reason == FAMFS_PIN_OPEN)
		return "open";
	return pin->reason == FAMFS_PIN_DRAFT ? "draft" : "lag";
}

static const char *reason_words(const struct famfs_pin *pin)
{
	if (pin->reason == FAMFS_PIN_OPEN)
		return "open or mapped there";
	return pin->reason == FAMFS_PIN_DRAFT ? "being filled there" : "removal not acknowledged";
}

static int largest_first(const void *a, const void *b)
{
	const struct famfs_pin *x = a, *y = b;

	return (x->bytes < y->bytes) - (x->bytes > y->bytes);
}

void survey_print_pins(struct survey *survey, bool all)
{
	if (!survey->pin_count)
		return;
	qsort(survey->pins, survey->pin_count, sizeof(*survey->pins), largest_first);
	putchar('\n');
	for (size_t i = 0; i < survey->pin_count; i++) {
		const struct famfs_pin *pin = &survey->pins[i];

		if (i == PINS_SHOWN && !all) {
			printf("and %zu more, which -v shows\n", survey->pin_count - i);
			break;
		}
		print_name(pin->host);
		printf(" pins %s of ", size_words(pin->bytes).text);
		print_name(pin->name[0] ? pin->name : "a file");
		printf(" (id %" PRIu64 "): %s\n", pin->id, reason_words(pin));
	}
}

void survey_json_pins(const struct survey *survey, const char *host, json_object *object)
{
	json_object *list = json_list(object, "pins");

	for (size_t i = 0; i < survey->pin_count; i++) {
		const struct famfs_pin *pin = &survey->pins[i];
		json_object *item;

		if (host && strcmp(host, pin->host))
			continue;
		item = json_item(list);
		json_text(item, "host", pin->host);
		json_text(item, "name", pin->name);
		json_number(item, "id", pin->id);
		json_number(item, "bytes", pin->bytes);
		json_text(item, "reason", reason_word(pin));
	}
}

void survey_json_usage(const struct survey *survey, json_object *object)
{
	json_text(object, "uuid", survey->info.uuid);
	json_text(object, "label", survey->info.label);
	json_number(object, "size", survey->usage.size);
	json_number(object, "used", survey->usage.used);
	json_number(object, "free", survey->usage.free);
	json_number(object, "pinned", survey->usage.pinned);
	json_number(object, "metadata", survey->usage.metadata);
	json_number(object, "file_bytes", survey->usage.file_bytes);
	json_number(object, "files", survey->usage.files);
	json_number(object, "directories", survey->usage.directories);
	json_number(object, "symlinks", survey->usage.symlinks);
	json_number(object, "log_size", survey->info.log_size);
	json_number(object, "log_used", survey->info.log_used);
	json_number(object, "generation", survey->info.generation);
	json_truth(object, "coherent", survey->info.flags & FAMFS_INFO_COHERENT);
}

const char *host_state_word(const struct famfs_host *host)
{
	switch (host->state) {
	case FAMFS_HOST_IDLE:
		return "idle";
	case FAMFS_HOST_JOINED:
		return "joined";
	case FAMFS_HOST_EVICTED:
		return "evicted";
	default:
		return "damaged";
	}
}

int64_t host_heartbeat_age(const struct famfs_host *host)
{
	int64_t age;

	if (__builtin_sub_overflow(clock_ns(CLOCK_REALTIME), host->heartbeat, &age))
		return INT64_MAX;
	return age > 0 ? age : 0;
}

void host_json(const struct famfs_host *host, const char *state, json_object *object)
{
	json_text(object, "name", host->name);
	json_number(object, "slot", host->slot);
	json_text(object, "state", state);
	json_truth(object, "self", host->is_self);
	json_number(object, "processes", host->processes);
	json_time(object, "heartbeat_age_ns", host_heartbeat_age(host));
	json_number(object, "lag", host->lag);
	json_number(object, "pinned", host->pinned);
	json_truth(object, "holds_lock", host->holds_lock);
	json_number(object, "watchdog", host->watchdog);
}
