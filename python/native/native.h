/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * famfs._native: libfamfs for the Python package, on the stable ABI. python/famfs/_native.pyi
 * describes it.
 *
 * Every call into the library is made without the GIL, as any may wait for the handle. Nothing is
 * closed under a call: each holds a reference to the session, or counts as a user of its object.
 */
#ifndef FAMFS_NATIVE_H
#define FAMFS_NATIVE_H

#define Py_LIMITED_API 0x030b0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "famfs.h"

/* Python's tables of slots and methods hold functions of many types. */
#define METHOD(name, function, flags)                                                              \
	{                                                                                          \
		name, (PyCFunction)(void (*)(void))(function), flags, NULL                         \
	}
#define TYPE_FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE)
#define INNER_TYPE_FLAGS (TYPE_FLAGS | Py_TPFLAGS_DISALLOW_INSTANTIATION)

/* The value of `call`, which is made without the GIL. */
#define UNLOCKED(call)                                                                             \
	({                                                                                         \
		PyThreadState *const thread_ = PyEval_SaveThread();                                \
		const __typeof__(call) value_ = (call);                                            \
		PyEval_RestoreThread(thread_);                                                     \
		value_;                                                                            \
	})

extern PyTypeObject *handle_type, *file_type, *mapping_type, *watch_type, *stat_type;
extern PyType_Spec handle_spec, file_spec, mapping_spec, watch_spec;

/* ---- module.c ---- */

/* The OSError for the library's last failure in this thread. `path` may be NULL. */
PyObject *error_new(int err, PyObject *path);
/* Raises it, unless a signal's handler has raised already. Returns NULL. */
PyObject *raise_error(int err, PyObject *path);
PyObject *none_or_raise(int err, PyObject *path);
PyObject *stat_new(const struct famfs_stat *st);
void object_free(void *self);
/* For "O&": an int from 0 to 2^64 - 1. */
int to_u64(PyObject *number, void *result);

/* A call without the GIL, which signals' handlers can end by raising. */
struct long_call {
	struct famfs_fill_options options;
	PyThreadState *thread;
	int64_t check_at;
};

void long_call_begin(struct long_call *call);
void long_call_end(struct long_call *call);
/* Between those two: runs the handlers now and then, and says if one has raised. */
int long_call_is_interrupted(void *call);

/* ---- session.c: needs no GIL ---- */

/* An open pool, for as long as anything uses it. */
struct session {
	struct famfs *fs;
	uint64_t references;
	uint64_t generation;
};

struct session *session_new(struct famfs *fs);
struct session *session_get(struct session *session);
/* With the GIL. The last one closes the pool. */
void session_release(struct session *session);
bool session_is_inherited(const struct session *session);

/* A range from famfs_map() or famfs_view(). */
struct loan;

int loans_init(void);
/* Unmaps the range if it fails. */
struct loan *loan_new(struct session *session, const void *address);
/* Unmaps it, once no child that was forked meanwhile can reach it. */
void loan_end(struct loan *loan);

/* ---- handle.c and batch.c ---- */

struct handle {
	PyObject ob_base;
	struct session *session; /* NULL once closed */
};

/* A new reference, or NULL with an exception. */
struct session *handle_session(struct handle *self);
PyObject *handle_exists(struct handle *self, PyObject *paths);
PyObject *handle_commit(struct handle *self, PyObject *args);

/* ---- file.c ---- */

struct file {
	PyObject ob_base;
	struct session *session;
	struct famfs_file *file;
	PyObject *path; /* for messages */
	uint32_t users; /* calls under way; the last of them closes a file that `is_closed` */
	bool is_closed;
};

/* Closes `file` if it fails. */
PyObject *file_wrap(struct session *session, struct famfs_file *file, PyObject *path);
/* False with an exception, or else file_leave() must follow. */
bool file_enter(struct file *self);
void file_leave(struct file *self);
/* A memoryview of a range. */
PyObject *file_view(struct session *session, struct famfs_file *file, uint64_t offset,
		    uint64_t length, PyObject *path);

/* ---- mapping.c ---- */

/* A memoryview that owns the range, which is unmapped if this fails. */
PyObject *mapping_wrap(struct session *session, const void *address, uint64_t length,
		       bool writable);

/* ---- watch.c ---- */

PyObject *handle_watch(struct handle *self, PyObject *unused);

#endif
