/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* An open pool, and the calls that take one path. */
#include "native.h"

struct session *handle_session(struct handle *self)
{
	if (self->session)
		return session_get(self->session);
	PyErr_SetString(PyExc_ValueError, "the pool is closed");
	return NULL;
}

static PyObject *new_handle(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
	struct famfs_options options = { 0 };
	PyObject *pool, *encoded;
	struct handle *self;
	const char *path;
	struct famfs *fs;
	int observes, err;

	(void)keywords;
	if (!PyArg_ParseTuple(args, "Ozp", &pool, &options.host, &observes) ||
	    !PyUnicode_FSConverter(pool, &encoded))
		return NULL;
	self = (struct handle *)PyType_GenericAlloc(type, 0);
	if (self) {
		options.flags = observes ? FAMFS_OBSERVE : 0;
		path = PyBytes_AsString(encoded);
		err = UNLOCKED(famfs_open(path, &options, &fs));
		if (!err && !(self->session = session_new(fs)))
			err = -ENOMEM;
		if (err) {
			raise_error(err, pool);
			Py_CLEAR(self);
		}
	}
	Py_DECREF(encoded);
	return (PyObject *)self;
}

static void let_go(struct handle *self)
{
	struct session *session = self->session;

	self->session = NULL;
	if (session)
		session_release(session);
}

static PyObject *close_handle(struct handle *self, PyObject *unused)
{
	(void)unused;
	let_go(self);
	return Py_NewRef(Py_None);
}

static void dealloc(struct handle *self)
{
	let_go(self);
	object_free(self);
}

static PyObject *is_usable(struct handle *self, void *unused)
{
	(void)unused;
	return PyBool_FromLong(self->session && !session_is_inherited(self->session));
}

/* A call about a path. */
struct call {
	struct session *session;
	struct famfs *fs;
	PyObject *given, *encoded;
	const char *path;
};

/* False with an exception, or else end() must follow. */
static bool begin(struct call *call, struct handle *self, PyObject *path)
{
	if (!PyUnicode_FSConverter(path, &call->encoded))
		return false;
	call->session = handle_session(self);
	if (!call->session) {
		Py_DECREF(call->encoded);
		return false;
	}
	call->fs = call->session->fs;
	call->given = path;
	call->path = PyBytes_AsString(call->encoded);
	return true;
}

/* Raises `err`, or else returns `result`. */
static PyObject *end(struct call *call, int err, PyObject *result)
{
	if (err)
		raise_error(err, call->given);
	Py_DECREF(call->encoded);
	session_release(call->session);
	return result;
}

/*
 * Looks the path up, and makes a call about `st`. The file may be evicted or replaced in between,
 * and the path then leads to another, or to none.
 */
#define AT_PATH(call, st, then)                                                                    \
	UNLOCKED(({                                                                                \
		famfs_id gone_ = 0;                                                                \
		int err_;                                                                          \
		while (!(err_ = famfs_resolve((call).fs, (call).path, 0, &(st))) &&                \
		       (err_ = (then)) == -ESTALE && (st).id != gone_)                             \
			gone_ = (st).id;                                                           \
		err_;                                                                              \
	}))

static PyObject *get_stat(struct handle *self, PyObject *args)
{
	struct famfs_stat st;
	struct call call;
	PyObject *path;
	int follow = 1, err;

	if (!PyArg_ParseTuple(args, "O|p", &path, &follow) || !begin(&call, self, path))
		return NULL;
	err = UNLOCKED(famfs_resolve(call.fs, call.path, follow ? 0 : FAMFS_NOFOLLOW, &st));
	return end(&call, err, err ? NULL : stat_new(&st));
}

static PyObject *open_file(struct handle *self, PyObject *args)
{
	struct famfs_file *file = NULL;
	struct famfs_stat st;
	struct call call;
	PyObject *path;
	int write = 0, err;

	if (!PyArg_ParseTuple(args, "O|p", &path, &write) || !begin(&call, self, path))
		return NULL;
	err = AT_PATH(call, st, famfs_file_open(call.fs, st.id, write ? FAMFS_WRITE : 0, &file));
	return end(&call, err, err ? NULL : file_wrap(call.session, file, path));
}

static PyObject *get(struct handle *self, PyObject *path)
{
	struct famfs_file *file = NULL;
	PyObject *view = NULL;
	struct famfs_stat st;
	struct call call;
	int err;

	if (!begin(&call, self, path))
		return NULL;
	err = AT_PATH(call, st, famfs_file_open(call.fs, st.id, 0, &file));
	if (!err) {
		view = file_view(call.session, file, 0, UINT64_MAX, path);
		UNLOCKED(famfs_file_close(file));
	}
	return end(&call, err, view);
}

static PyObject *entries_new(const struct famfs_entry *entries, size_t count)
{
	PyObject *list = PyList_New((Py_ssize_t)count);

	for (size_t i = 0; list && i < count; i++) {
		PyObject *st = stat_new(&entries[i].st);
		PyObject *entry = st ? Py_BuildValue("yN", entries[i].name, st) : NULL;

		if (!entry || PyList_SetItem(list, (Py_ssize_t)i, entry))
			Py_CLEAR(list);
	}
	return list;
}

static PyObject *list(struct handle *self, PyObject *path)
{
	struct famfs_entry *entries = NULL;
	PyObject *result = NULL;
	struct famfs_stat st;
	struct call call;
	size_t count = 0;
	int err;

	if (!begin(&call, self, path))
		return NULL;
	err = AT_PATH(call, st, famfs_list(call.fs, st.id, &entries, &count));
	if (!err) {
		result = entries_new(entries, count);
		free(entries);
	}
	return end(&call, err, result);
}

static PyObject *set_quota(struct handle *self, PyObject *args)
{
	struct famfs_stat st;
	struct call call;
	PyObject *path;
	uint64_t limit;
	uint32_t flags;
	int err;

	if (!PyArg_ParseTuple(args, "OO&I", &path, to_u64, &limit, &flags) ||
	    !begin(&call, self, path))
		return NULL;
	err = AT_PATH(call, st, famfs_set_quota(call.fs, st.id, limit, flags));
	return end(&call, err, err ? NULL : Py_NewRef(Py_None));
}

static int find_quota(struct famfs *fs, famfs_id id, struct famfs_quota *quota, char **dir)
{
	const int err = famfs_quota(fs, id, quota);

	return err == -ENODATA ? 0 : err ?: famfs_path(fs, quota->dir, dir);
}

static PyObject *get_quota(struct handle *self, PyObject *path)
{
	struct famfs_quota quota = { 0 };
	PyObject *result = NULL;
	struct famfs_stat st;
	struct call call;
	char *dir = NULL;
	int err;

	if (!begin(&call, self, path))
		return NULL;
	err = AT_PATH(call, st, find_quota(call.fs, st.id, &quota, &dir));
	if (!err && !dir)
		result = Py_NewRef(Py_None);
	else if (!err)
		result = Py_BuildValue("yKKKI", dir, (unsigned long long)quota.limit,
				       (unsigned long long)quota.used,
				       (unsigned long long)quota.free, quota.flags);
	free(dir);
	return end(&call, err, result);
}

static PyObject *set_kept(struct handle *self, PyObject *args)
{
	struct famfs_stat st;
	struct call call;
	PyObject *path;
	int kept, err;

	if (!PyArg_ParseTuple(args, "Op", &path, &kept) || !begin(&call, self, path))
		return NULL;
	err = AT_PATH(call, st, famfs_set_kept(call.fs, st.id, kept));
	return end(&call, err, err ? NULL : Py_NewRef(Py_None));
}

static PyObject *describe(struct handle *self, PyObject *unused)
{
	struct session *session = handle_session(self);
	struct famfs_usage usage = { 0 };
	struct famfs_info info = { 0 };
	PyObject *result;
	int err;

	(void)unused;
	if (!session)
		return NULL;
	err = UNLOCKED(famfs_sync(session->fs) ?: famfs_info(session->fs, &info) ?: famfs_usage(session->fs, &usage));
	result = err ? raise_error(err, NULL)
		     : Py_BuildValue("sKKKK", info.uuid, (unsigned long long)usage.size,
				     (unsigned long long)usage.used, (unsigned long long)usage.free,
				     (unsigned long long)usage.pinned);
	session_release(session);
	return result;
}

static PyMethodDef methods[] = {
	METHOD("close", close_handle, METH_NOARGS),
	METHOD("commit", handle_commit, METH_VARARGS),
	METHOD("describe", describe, METH_NOARGS),
	METHOD("exists", handle_exists, METH_O),
	METHOD("get", get, METH_O),
	METHOD("list", list, METH_O),
	METHOD("open", open_file, METH_VARARGS),
	METHOD("quota", get_quota, METH_O),
	METHOD("set_kept", set_kept, METH_VARARGS),
	METHOD("set_quota", set_quota, METH_VARARGS),
	METHOD("stat", get_stat, METH_VARARGS),
	METHOD("watch", handle_watch, METH_NOARGS),
	{ 0 },
};

static PyGetSetDef properties[] = { { "usable", (getter)is_usable, NULL, NULL, NULL }, { 0 } };

static PyType_Slot slots[] = { { Py_tp_new, new_handle },
			       { Py_tp_dealloc, dealloc },
			       { Py_tp_methods, methods },
			       { Py_tp_getset, properties },
			       { 0 } };

PyType_Spec handle_spec = { "famfs._native.Handle", sizeof(struct handle), 0, TYPE_FLAGS, slots };
