// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/setting.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct setting setting_of(const char *format, ...)
{
	struct setting setting = { "" };
	char path[PATH_MAX];
	va_list args;
	FILE *file;

	va_start(args, format);
	vsnprintf(path, sizeof(path), format, args);
	va_end(args);
	file = fopen(path, "re");
	if (file && fgets(setting.text, sizeof(setting.text), file))
		setting.text[strcspn(setting.text, "\n")] = '\0';
	if (file)
		fclose(file);
	return setting;
}
