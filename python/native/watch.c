/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A queue of changes. The library's callback holds the handle, so it only copies. */
#include "native.h"

#include <sys/stat.h>

struct watch {
	PyObject ob_base;
	struct session *session;
	struct famfs_watch *watch;
	uint32_t users; /* as in struct file */
	bool is_closed;
};

struct event {
	uint32_t kind;
	bool may_be_directory;
	famfs_id id, dir;
	char *name;
};

struct events {
	struct event *at;
	size_t count, capacity;
	bool directories_only;
};

PyObject *handle_watch(struct handle *handle, PyObject *unused)
{
	struct session *session = handle_session(handle);
	struct watch *self = session ? (struct watch *)PyType_GenericAlloc(watch_type, 0) : NULL;
	const int err = self ? UNLOCKED(famfs_watch_open(session->fs, 0, &self->watch)) : 0;

	(void)unused;
	if (err) {
		raise_error(err, NULL);
		Py_CLEAR(self);
	}
	if (self)
		self->session = session;
	else if (session)
		session_release(session);
	return (PyObject *)self;
}

static int close_queue(struct famfs_watch *watch)
{
	famfs_watch_close(watch);
	return 0;
}

static void finish(struct watch *self)
{
	struct famfs_watch *watch = self->watch;

	if (!watch)
		return;
	self->watch = NULL;
	UNLOCKED(close_queue(watch));
	session_release(self->session);
}

static int copy_event(void *context, const struct famfs_event *event)
{
	const struct famfs_node *node = event->node;
	const bool may_be_directory = !node || S_ISDIR(node->st.mode);
	const bool changed = event->kind == FAMFS_CHANGED;
	struct events *events = context;
	char *name;

	if (event->kind == FAMFS_FILLED || (events->directories_only && !may_be_directory) ||
	    (changed && (!node || !node->st.parent || event->id == FAMFS_ROOT)))
		return 0;
	if (events->count == events->capacity) {
		struct event *more =
			reallocarray(events->at, 2 * events->count + 16, sizeof(*more));

		if (!more)
			return -ENOMEM;
		events->at = more;
		events->capacity = 2 * events->count + 16;
	}
	name = strdup(changed ? node->name : event->name);
	if (!name)
		return -ENOMEM;
	events->at[events->count++] =
		(struct event){ event->kind, may_be_directory, event->id,
				changed ? node->st.parent : event->dir, name };
	return 0;
}

static PyObject *events_new(const struct events *events)
{
	PyObject *list = PyList_New((Py_ssize_t)events->count);

	for (size_t i = 0; list && i < events->count; i++) {
		const struct event *event = &events->at[i];
		PyObject *tuple = Py_BuildValue("IKKyO", event->kind, (unsigned long long)event->id,
						(unsigned long long)event->dir, event->name,
						event->may_be_directory ? Py_True : Py_False);

		if (!tuple || PyList_SetItem(list, (Py_ssize_t)i, tuple))
			Py_CLEAR(list);
	}
	return list;
}

static bool is_open(const struct watch *self)
{
	if (self->is_closed)
		PyErr_SetString(PyExc_ValueError, "the watch is closed");
	return !self->is_closed;
}

static PyObject *collect(struct watch *self, bool all)
{
	struct events events = { .directories_only = all };
	PyObject *result;
	int err;

	if (!is_open(self))
		return NULL;
	self->users++;
	err = UNLOCKED(all ? famfs_watch_all(self->watch, copy_event, &events)
			   : famfs_sync(self->session->fs)
				   ?: famfs_watch_drain(self->watch, copy_event, &events));
	result = err ? raise_error(err, NULL) : events_new(&events);
	if (!--self->users && self->is_closed)
		finish(self);
	while (events.count)
		free(events.at[--events.count].name);
	free(events.at);
	return result;
}

static PyObject *drain(struct watch *self, PyObject *unused)
{
	(void)unused;
	return collect(self, false);
}

static PyObject *directories(struct watch *self, PyObject *unused)
{
	(void)unused;
	return collect(self, true);
}

static PyObject *descriptor(struct watch *self, PyObject *unused)
{
	(void)unused;
	return is_open(self) ? PyLong_FromLong(famfs_watch_fd(self->watch)) : NULL;
}

static PyObject *close_watch(struct watch *self, PyObject *unused)
{
	(void)unused;
	self->is_closed = true;
	if (!self->users)
		finish(self);
	return Py_NewRef(Py_None);
}

static void dealloc(struct watch *self)
{
	finish(self);
	object_free(self);
}

static PyMethodDef methods[] = {
	METHOD("close", close_watch, METH_NOARGS),
	METHOD("directories", directories, METH_NOARGS),
	METHOD("drain", drain, METH_NOARGS),
	METHOD("fileno", descriptor, METH_NOARGS),
	{ 0 },
};

static PyType_Slot slots[] = { { Py_tp_dealloc, dealloc }, { Py_tp_methods, methods }, { 0 } };

PyType_Spec watch_spec = { "famfs._native.Watch", sizeof(struct watch), 0, INNER_TYPE_FLAGS,
			   slots };
