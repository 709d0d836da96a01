/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the verbs print: errors, names, sizes, times and JSON. */
#ifndef CLI_REPORT_H
#define CLI_REPORT_H

#include <json.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

void report_as(const char *verb);

/* Prints "famfs VERB: what: why", escaped. `what` may be NULL. Returns EXIT_FAILURE. */
int complain(const char *what, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* The same, with the cause of `error`: from because(), or else from the library. */
int fail(const char *what, int error);
/* That cause alone. */
const char *why(int error);
/* Records the cause of a failure for this thread, and returns `error`, a negative errno. */
int because(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* because() for errno. */
int system_error(void);
/* Is this a failure of the whole pool, after which there is no use in going on? */
bool is_fatal(int error);

/* Exits if an allocation gave NULL. */
void *must(void *allocated) __attribute__((returns_nonnull));
/* These return memory to free(). */
char *text_of(const char *format, ...) __attribute__((format(printf, 1, 2)));
char *join_path(const char *dir, const char *name);

/* Both return the columns taken. A NULL stream only measures. */
int print_escaped(FILE *stream, const char *text);
/* To standard output: escaped on a terminal, and as it is in a pipe. */
int print_name(const char *name);

/* Prints a line such as "copied A -> B". `to` may be NULL. Any thread may call it. */
void report_done(const char *action, const char *path, const char *to);

/* Returned by value, so that `.text` lasts to the end of the expression that uses it. */
struct words {
	char text[48];
};

struct words size_words(uint64_t bytes); /* "1.5 GiB" */
struct words duration_words(double seconds);
struct words time_words(int64_t ns);
double seconds_now(void); /* monotonic */

/* The length of the well-formed UTF-8 sequence at `s`, or 0. */
size_t utf8_length(const uint8_t *s);

/* Bytes that are not UTF-8 become U+FFFD, and KEY_hex then has the exact bytes. */
void json_text(json_object *object, const char *key, const char *text);
void json_number(json_object *object, const char *key, uint64_t number);
void json_time(json_object *object, const char *key, int64_t ns);
void json_truth(json_object *object, const char *key, bool truth);
void json_null(json_object *object, const char *key);
json_object *json_new(void);
json_object *json_new_list(void);
/* Each adds an empty value to its parent, and returns it. */
json_object *json_list(json_object *object, const char *key);
json_object *json_group(json_object *object, const char *key);
json_object *json_item(json_object *list);
/* Prints it on one line, and frees it. */
void json_print(json_object *value);
/* The same for a list that may be too long to keep, an item at a time. */
void json_print_item(json_object *item, bool first);
void json_end_items(bool none);

#endif
