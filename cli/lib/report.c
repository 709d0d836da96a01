// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/report.h"

#include <errno.h>
#include <famfs.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

#include "mount/times.h"
#include "lib/progress.h"

static const char *verb_name;

static __thread struct {
	int error;
	char text[1024];
} cause;

void report_as(const char *verb)
{
	verb_name = verb;
}

void *must(void *allocated)
{
	if (!allocated) {
		fprintf(stderr, "famfs %s: out of memory\n", verb_name ?: "");
		_exit(verb_name && !strcmp(verb_name, "fsck") ? 8 : EXIT_FAILURE);
	}
	return allocated;
}

static char *text_from(const char *format, va_list args)
{
	char *text;

	return must(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *text_of(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	text = text_from(format, args);
	va_end(args);
	return text;
}

char *join_path(const char *dir, const char *name)
{
	const size_t length = strlen(dir);

	return text_of("%s%s%s", dir, !length || dir[length - 1] == '/' ? "" : "/", name);
}

int complain(const char *what, const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	text = text_from(format, args);
	va_end(args);

	fflush(stdout);
	flockfile(stderr);
	progress_clear();
	fprintf(stderr, "famfs%s%s: ", verb_name ? " " : "", verb_name ?: "");
	/* The library's causes may name the thing already. */
	if (what && (strncmp(text, what, strlen(what)) || text[strlen(what)] != ':')) {
		print_escaped(stderr, *what ? what : "''");
		fputs(": ", stderr);
	}
	print_escaped(stderr, text);
	fputc('\n', stderr);
	funlockfile(stderr);
	free(text);
	return EXIT_FAILURE;
}

int because(int error, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(cause.text, sizeof(cause.text), format, args);
	va_end(args);
	cause.error = error;
	return error;
}

int system_error(void)
{
	int error = errno > 0 ? -errno : -EIO;

	switch (error) {
	case -ECONNABORTED: /* FUSE says this of the requests that were under way */
	case -ENOTCONN:
		error = -ENOTCONN;
		because(error, "the mount's server has died; run 'famfs logplay' on the mount");
		break;
	case -ENODEV:
		because(error, "%m; if the pool was reformatted or this host evicted, mount again");
		break;
	case -ETIMEDOUT:
		because(error, "%m; is a famfs process on this host stopped?");
		break;
	default:
		because(error, "%m");
	}
	return error;
}

const char *why(int error)
{
	const bool ours = cause.error == error;

	cause.error = 0;
	return ours ? cause.text : famfs_strerror(error);
}

int fail(const char *what, int error)
{
	return complain(what, "%s", why(error));
}

bool is_fatal(int error)
{
	return error == -ETIMEDOUT || error == -ENODEV || error == -EUCLEAN || error == -EROFS ||
	       error == -ENOTCONN;
}

static bool is_safe(wchar_t c)
{
	/* The marks that reorder text count as printable, and can disguise a name. */
	return iswprint(c) && c != '\\' && !(c >= 0x202a && c <= 0x202e) &&
	       !(c >= 0x2066 && c <= 0x2069);
}

int print_escaped(FILE *stream, const char *text)
{
	int columns = 0;

	for (size_t left = strlen(text), length; left; left -= length, text += length) {
		mbstate_t state = { 0 };
		char escape[8];
		wchar_t c;

		length = mbrtowc(&c, text, left, &state);
		if (length <= left && is_safe(c)) {
			columns += wcwidth(c);
			if (stream)
				fwrite(text, 1, length, stream);
			continue;
		}
		length = 1;
		if (*text == '\n' || *text == '\t' || *text == '\\')
			columns += sprintf(escape, "\\%c",
					   *text == '\n' ? 'n' : (*text == '\t' ? 't' : '\\'));
		else
			columns += sprintf(escape, "\\%03o", (uint8_t)*text);
		if (stream)
			fputs(escape, stream);
	}
	return columns;
}

int print_name(const char *name)
{
	static int terminal = -1;

	if (terminal < 0)
		terminal = isatty(STDOUT_FILENO);
	return terminal ? print_escaped(stdout, name) : printf("%s", name);
}

void report_done(const char *action, const char *path, const char *to)
{
	flockfile(stdout);
	progress_clear();
	printf("%s ", action);
	print_name(path);
	if (to) {
		fputs(" -> ", stdout);
		print_name(to);
	}
	putchar('\n');
	funlockfile(stdout);
}

struct words size_words(uint64_t bytes)
{
	const char *unit = "KMGTPE";
	double amount = bytes / 1024.0;
	struct words words;

	for (; amount >= 1024; unit++)
		amount /= 1024;
	if (bytes < 1024)
		snprintf(words.text, sizeof(words.text), "%" PRIu64 " B", bytes);
	else
		snprintf(words.text, sizeof(words.text), "%.1f %ciB", amount, *unit);
	return words;
}

struct words duration_words(double seconds)
{
	struct words words;

	if (seconds < 120)
		snprintf(words.text, sizeof(words.text), "%.1f s", seconds);
	else if (seconds < 2 * 3600)
		snprintf(words.text, sizeof(words.text), "%.0f min", seconds / 60);
	else if (seconds < 2 * 86400)
		snprintf(words.text, sizeof(words.text), "%.0f h", seconds / 3600);
	else
		snprintf(words.text, sizeof(words.text), "%.0f days", seconds / 86400);
	return words;
}

struct words time_words(int64_t ns)
{
	const time_t seconds = ns / 1000000000 - (ns % 1000000000 < 0);
	struct words words = { "?" };
	struct tm tm;

	if (localtime_r(&seconds, &tm))
		strftime(words.text, sizeof(words.text), "%F %T", &tm);
	return words;
}

double seconds_now(void)
{
	return clock_ns(CLOCK_MONOTONIC) / 1e9;
}
