// SPDX-License-Identifier: LGPL-2.1-or-later
/* The values of options, as people type them. */
#include "lib/args.h"

#include <ctype.h>
#include <grp.h>
#include <pwd.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define THREADS_MAX 256
#define TOO_LARGE "too large"

const char *parse_text(const char *text, void *value)
{
	*(const char **)value = text;
	return NULL;
}

/* Reads decimal or 0x digits, and moves `*text` past them. False on overflow. */
static bool take_digits(const char **text, uint64_t *number)
{
	const char *at = *text;
	const bool hex = at[0] == '0' && tolower((uint8_t)at[1]) == 'x' && isxdigit((uint8_t)at[2]);

	*number = 0;
	for (at += hex ? 2 : 0; hex ? isxdigit((uint8_t)*at) : isdigit((uint8_t)*at); at++) {
		const uint32_t digit = *at <= '9' ? *at - '0' : tolower(*at) - 'a' + 10;

		if (__builtin_mul_overflow(*number, hex ? 16 : 10, number) ||
		    __builtin_add_overflow(*number, digit, number))
			return false;
	}
	*text = at;
	return true;
}

const char *parse_number(const char *text, void *value)
{
	const char *end = text;

	if (!take_digits(&end, value))
		return TOO_LARGE;
	return end == text || *end ? "not a whole number" : NULL;
}

/* The power of two that a unit stands for, or -1. */
static int unit_shift(const char *unit)
{
	static const char prefixes[] = "kmgtpe";
	const char *prefix;

	if (!*unit || !strcasecmp(unit, "b"))
		return 0;
	prefix = strchr(prefixes, tolower((uint8_t)*unit++));
	if (!prefix ||
	    (*unit && strcasecmp(unit, "b") && strcasecmp(unit, "ib") && strcasecmp(unit, "i")))
		return -1;
	return 10 * (prefix - prefixes + 1);
}

const char *parse_size(const char *text, void *value)
{
	const char *const wrong = "not a size; write one such as 4096, 0x1000, 2M, 4GiB or 1.5G";
	unsigned __int128 size, fraction = 0, scale = 1;
	const char *at = text;
	uint64_t whole;
	int shift;

	if (!take_digits(&at, &whole))
		return TOO_LARGE;
	if (*at == '.' && isdigit((uint8_t)at[1]) && !strpbrk(text, "xX")) {
		for (at++; isdigit((uint8_t)*at) && scale < UINT64_MAX / 10; at++) {
			fraction = 10 * fraction + (*at - '0');
			scale *= 10;
		}
	}
	if (at == text)
		return wrong;
	shift = unit_shift(at + (*at == ' ' && at[1]));
	if (shift < 0)
		return wrong;
	if (fraction && !shift)
		return "not a whole number of bytes";
	size = ((unsigned __int128)whole << shift) + ((fraction << shift) + scale - 1) / scale;
	if (size > INT64_MAX)
		return TOO_LARGE;
	*(uint64_t *)value = size;
	return NULL;
}

static const char *parse_up_to(const char *text, uint32_t most, uint32_t *value)
{
	uint64_t number;
	const char *problem = parse_number(text, &number);

	if (problem || number > most)
		return problem ?: TOO_LARGE;
	*value = number;
	return NULL;
}

const char *parse_count(const char *text, void *value)
{
	const char *problem = parse_up_to(text, INT32_MAX, value);

	return problem || *(uint32_t *)value ? problem : "must be at least 1";
}

const char *parse_threads(const char *text, void *value)
{
	return parse_up_to(text, THREADS_MAX, value) ? "not a number from 0 to 256" : NULL;
}

uint32_t default_threads(void)
{
	cpu_set_t cpus;

	if (sched_getaffinity(0, sizeof(cpus), &cpus) || CPU_COUNT(&cpus) > 16)
		return 16;
	return CPU_COUNT(&cpus);
}

const char *parse_seconds(const char *text, void *value)
{
	char *end;
	const double seconds = strtod(text, &end);

	if (end == text || (*end && strcmp(end, "s")) || !(seconds >= 0 && seconds <= INT32_MAX))
		return "not a number of seconds";
	*(double *)value = seconds;
	return NULL;
}

const char *parse_mode(const char *text, void *value)
{
	struct famfs_attr *attr = value;
	const uint64_t mode = strtoull(text, NULL, 8);

	if (!*text || text[strspn(text, "01234567")] || mode > 07777)
		return "not a mode in octal, such as 644";
	attr->mode = mode;
	attr->set |= FAMFS_SET_MODE;
	return NULL;
}

const char *parse_user(const char *text, void *value)
{
	struct famfs_attr *attr = value;

	if (parse_up_to(text, UINT32_MAX - 1, &attr->uid)) {
		const struct passwd *user = getpwnam(text);

		if (!user)
			return "no such user";
		attr->uid = user->pw_uid;
	}
	attr->set |= FAMFS_SET_UID;
	return NULL;
}

const char *parse_group(const char *text, void *value)
{
	struct famfs_attr *attr = value;

	if (parse_up_to(text, UINT32_MAX - 1, &attr->gid)) {
		const struct group *group = getgrnam(text);

		if (!group)
			return "no such group";
		attr->gid = group->gr_gid;
	}
	attr->set |= FAMFS_SET_GID;
	return NULL;
}
