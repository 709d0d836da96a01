// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/progress.h"

#include <unistd.h>

#include "lib/report.h"

#define QUIET_SECONDS 0.5 /* short work shows nothing */
#define REDRAW_SECONDS 0.2

/* Under the lock of stderr, but for `active`. */
static struct {
	_Atomic bool active;
	bool drawn;
	uint64_t total, done;
	double start, next;
} line;

bool progress_is_shown(void)
{
	return isatty(STDERR_FILENO);
}

void progress_expect(uint64_t bytes)
{
	flockfile(stderr);
	if (!line.start) {
		line.active = progress_is_shown();
		line.start = seconds_now();
		line.next = line.start + QUIET_SECONDS;
	}
	line.total += bytes;
	funlockfile(stderr);
}

static void draw(double now)
{
	const double rate = line.done / (now - line.start);

	fprintf(stderr, "\r%s", size_words(line.done).text);
	if (line.done <= line.total)
		fprintf(stderr, " of %s (%.0f%%)", size_words(line.total).text,
			100.0 * line.done / line.total);
	fprintf(stderr, ", %s/s", size_words(rate).text);
	if (line.done < line.total)
		fprintf(stderr, ", %s left", duration_words((line.total - line.done) / rate).text);
	fputs("\033[K", stderr);
	fflush(stderr);
	line.drawn = true;
	line.next = now + REDRAW_SECONDS;
}

void progress_add(void *context, uint64_t bytes)
{
	double now;

	(void)context;
	if (!line.active || !bytes)
		return;
	now = seconds_now();
	flockfile(stderr);
	line.done += bytes;
	if (now >= line.next)
		draw(now);
	funlockfile(stderr);
}

void progress_clear(void)
{
	flockfile(stderr);
	if (line.drawn) {
		fputs("\r\033[K", stderr);
		fflush(stderr);
	}
	line.drawn = false;
	funlockfile(stderr);
}
