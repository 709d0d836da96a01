// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/report.h"

#include <stdlib.h>
#include <string.h>

static json_object *add(json_object *object, const char *key, json_object *value)
{
	return must(json_object_object_add(object, key, must(value)) ? NULL : value);
}

size_t utf8_length(const uint8_t *s)
{
	static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
	const size_t length = s[0] >= 0xf0 ? 4 : (s[0] >= 0xe0 ? 3 : 2);
	uint32_t code = s[0] & (0x7f >> length);

	if (s[0] < 0x80)
		return 1;
	if (s[0] < 0xc0 || s[0] > 0xf4)
		return 0;
	for (size_t i = 1; i < length; i++) {
		if ((s[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (s[i] & 0x3f);
	}
	if (code < least[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
		return 0;
	return length;
}

void json_text(json_object *object, const char *key, const char *text)
{
	char *buffer = must(malloc(3 * strlen(text) + 1)), *out = buffer;
	bool exact = true;

	for (const uint8_t *in = (const uint8_t *)text; *in;) {
		const size_t length = utf8_length(in);

		out = length ? mempcpy(out, in, length) : mempcpy(out, "\xef\xbf\xbd", 3);
		in += length ?: 1;
		exact = exact && length;
	}
	add(object, key, json_object_new_string_len(buffer, out - buffer));
	if (!exact) {
		char *hex_key = text_of("%s_hex", key);

		for (out = buffer; *text; text++)
			out += sprintf(out, "%02x", (uint8_t)*text);
		add(object, hex_key, json_object_new_string(buffer));
		free(hex_key);
	}
	free(buffer);
}

void json_number(json_object *object, const char *key, uint64_t number)
{
	add(object, key, json_object_new_uint64(number));
}

void json_time(json_object *object, const char *key, int64_t ns)
{
	add(object, key, json_object_new_int64(ns));
}

void json_truth(json_object *object, const char *key, bool truth)
{
	add(object, key, json_object_new_boolean(truth));
}

void json_null(json_object *object, const char *key)
{
	must(json_object_object_add(object, key, NULL) ? NULL : object);
}

json_object *json_new(void)
{
	return must(json_object_new_object());
}

json_object *json_new_list(void)
{
	return must(json_object_new_array());
}

json_object *json_list(json_object *object, const char *key)
{
	return add(object, key, json_new_list());
}

json_object *json_group(json_object *object, const char *key)
{
	return add(object, key, json_new());
}

json_object *json_item(json_object *list)
{
	json_object *item = json_new();

	return must(json_object_array_add(list, item) ? NULL : item);
}

static void print_between(const char *before, json_object *value, const char *after)
{
	const int style = JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;

	printf("%s%s%s", before, (char *)must((void *)json_object_to_json_string_ext(value, style)),
	       after);
	json_object_put(value);
}

void json_print(json_object *value)
{
	print_between("", value, "\n");
}

void json_print_item(json_object *item, bool first)
{
	print_between(first ? "[ " : ", ", item, "");
}

void json_end_items(bool none)
{
	puts(none ? "[ ]" : " ]");
}
