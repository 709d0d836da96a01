/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* An open file or draft. */
#include "native.h"

/* Of a read or a write, between looks at the signals. */
#define STEP (UINT64_C(16) << 20)

PyObject *file_wrap(struct session *session, struct famfs_file *file, PyObject *path)
{
	struct file *self = (struct file *)PyType_GenericAlloc(file_type, 0);

	if (!self) {
		UNLOCKED(famfs_file_close(file));
		return NULL;
	}
	self->session = session_get(session);
	self->file = file;
	self->path = Py_NewRef(path);
	return (PyObject *)self;
}

static int finish(struct file *self)
{
	struct famfs_file *file = self->file;
	int err;

	if (!file)
		return 0;
	self->file = NULL;
	err = UNLOCKED(famfs_file_close(file));
	session_release(self->session);
	/* The parent's file stays open, and the child has nothing to close. */
	return err == -ECHILD ? 0 : err;
}

bool file_enter(struct file *self)
{
	if (self->is_closed) {
		PyErr_SetString(PyExc_ValueError, "I/O operation on closed file");
		return false;
	}
	self->users++;
	return true;
}

void file_leave(struct file *self)
{
	if (!--self->users && self->is_closed)
		finish(self);
}

static PyObject *leave_with(struct file *self, PyObject *result)
{
	file_leave(self);
	return result;
}

static PyObject *count_or_raise(const struct file *self, int64_t count)
{
	return count < 0 ? raise_error((int)count, self->path) : PyLong_FromLongLong(count);
}

static int64_t transfer(struct famfs_file *file, char *bytes, uint64_t length, uint64_t offset,
			bool write)
{
	struct long_call call;
	int64_t done = 0, moved;
	uint64_t step;

	long_call_begin(&call);
	do {
		const uint64_t at = offset == FAMFS_APPEND ? offset : offset + done;

		/* An append is one write, so that no other comes in between. */
		step = length - done < STEP || at == FAMFS_APPEND ? length - done : STEP;
		moved = done && long_call_is_interrupted(&call) ? -EINTR
			: write ? famfs_write(file, bytes + done, step, at)
				: famfs_read(file, bytes + done, step, at);
		done += moved;
	} while (moved >= 0 && (uint64_t)moved == step && (uint64_t)done < length);
	long_call_end(&call);
	return moved < 0 ? moved : done;
}

static PyObject *read_copy(struct famfs_file *file, uint64_t offset, uint64_t length,
			   PyObject *path)
{
	PyObject *bytes = length > PY_SSIZE_T_MAX
				  ? PyErr_NoMemory()
				  : PyBytes_FromStringAndSize(NULL, (Py_ssize_t)length);
	const int64_t got =
		bytes ? transfer(file, PyBytes_AsString(bytes), length, offset, false) : 0;
	PyObject *shorter;

	if (!bytes || (uint64_t)got == length)
		return bytes;
	shorter = got < 0 ? raise_error((int)got, path) : PySequence_GetSlice(bytes, 0, got);
	Py_DECREF(bytes);
	return shorter;
}

/* What it has of a range, or a negative errno. */
static int64_t clip(struct session *session, struct famfs_file *file, uint64_t offset,
		    uint64_t length)
{
	struct famfs_stat st;
	const int err = UNLOCKED(famfs_stat(session->fs, famfs_file_id(file), &st));

	if (err || offset >= st.size)
		return err;
	return (int64_t)(st.size - offset < length ? st.size - offset : length);
}

static PyObject *read_range(struct session *session, struct famfs_file *file, uint64_t offset,
			    uint64_t length, PyObject *path)
{
	const int64_t has = clip(session, file, offset, length);

	return has < 0 ? raise_error((int)has, path) : read_copy(file, offset, has, path);
}

PyObject *file_view(struct session *session, struct famfs_file *file, uint64_t offset,
		    uint64_t length, PyObject *path)
{
	struct long_call call;
	const void *address;
	PyObject *bytes, *view;
	int64_t got;

	long_call_begin(&call);
	got = famfs_view(file, offset, length, &call.options, &address);
	long_call_end(&call);
	if (got >= 0)
		return mapping_wrap(session, address, got, false);
	/* An observer pins nothing, and some devices can't map a file that is in pieces. */
	if (got != -EROFS && got != -EOPNOTSUPP)
		return raise_error((int)got, path);
	bytes = read_range(session, file, offset, length, path);
	view = bytes ? PyMemoryView_FromObject(bytes) : NULL;
	Py_XDECREF(bytes);
	return view;
}

static PyObject *view(struct file *self, PyObject *args)
{
	uint64_t offset = 0, length = UINT64_MAX;

	if (!PyArg_ParseTuple(args, "|O&O&", to_u64, &offset, to_u64, &length) || !file_enter(self))
		return NULL;
	return leave_with(self, file_view(self->session, self->file, offset, length, self->path));
}

static PyObject *read_bytes(struct file *self, PyObject *args)
{
	uint64_t offset, length = UINT64_MAX;

	if (!PyArg_ParseTuple(args, "O&|O&", to_u64, &offset, to_u64, &length) || !file_enter(self))
		return NULL;
	return leave_with(self, read_range(self->session, self->file, offset, length, self->path));
}

static PyObject *move(struct file *self, PyObject *args, bool write)
{
	uint64_t offset = FAMFS_APPEND;
	PyObject *result = NULL;
	Py_buffer buffer;

	if (!PyArg_ParseTuple(args, write ? "y*|O&" : "w*O&", &buffer, to_u64, &offset))
		return NULL;
	if (file_enter(self))
		result =
			leave_with(self, count_or_raise(self, transfer(self->file, buffer.buf,
								       buffer.len, offset, write)));
	PyBuffer_Release(&buffer);
	return result;
}

static PyObject *read_into(struct file *self, PyObject *args)
{
	return move(self, args, false);
}

static PyObject *write_from(struct file *self, PyObject *args)
{
	return move(self, args, true);
}

static PyObject *fill(struct file *self, PyObject *args)
{
	PyObject *sources, *result = NULL;
	struct famfs_part *parts;
	struct long_call call;
	Py_ssize_t count, held = 0;
	Py_buffer *buffers;
	uint32_t threads;
	int err;

	if (!PyArg_ParseTuple(args, "O!I", &PyTuple_Type, &sources, &threads))
		return NULL;
	count = PyTuple_Size(sources);
	parts = PyMem_Calloc(count + 1, sizeof(*parts));
	buffers = PyMem_Calloc(count + 1, sizeof(*buffers));
	if (!parts || !buffers)
		PyErr_NoMemory();
	for (; parts && buffers && held < count; held++) {
		if (PyObject_GetBuffer(PyTuple_GetItem(sources, held), &buffers[held],
				       PyBUF_SIMPLE))
			break;
		parts[held] = (struct famfs_part){ buffers[held].buf, buffers[held].len };
	}
	if (!PyErr_Occurred() && file_enter(self)) {
		long_call_begin(&call);
		call.options.threads = threads;
		err = famfs_fill_parts(self->file, parts, count, &call.options);
		long_call_end(&call);
		result = leave_with(self, none_or_raise(err, self->path));
	}
	while (held)
		PyBuffer_Release(&buffers[--held]);
	PyMem_Free(buffers);
	PyMem_Free(parts);
	return result;
}

static PyObject *map(struct file *self, PyObject *unused)
{
	uint64_t length;
	void *address;
	int err;

	(void)unused;
	if (!file_enter(self))
		return NULL;
	err = UNLOCKED(famfs_map(self->file, &address, &length));
	return leave_with(self, err ? raise_error(err, self->path)
				    : mapping_wrap(self->session, address, length, true));
}

static PyObject *get_stat(struct file *self, PyObject *unused)
{
	struct famfs_stat st;
	int err;

	(void)unused;
	if (!file_enter(self))
		return NULL;
	err = UNLOCKED(famfs_stat(self->session->fs, famfs_file_id(self->file), &st));
	return leave_with(self, err ? raise_error(err, self->path) : stat_new(&st));
}

static PyObject *set_size(struct file *self, PyObject *number)
{
	uint64_t size;

	if (!to_u64(number, &size) || !file_enter(self))
		return NULL;
	return leave_with(self,
			  none_or_raise(UNLOCKED(famfs_truncate(self->file, size)), self->path));
}

static PyObject *try_lock(struct file *self, PyObject *args)
{
	uint32_t kind;
	int err;

	if (!PyArg_ParseTuple(args, "I", &kind) || !file_enter(self))
		return NULL;
	err = UNLOCKED(famfs_lock(self->file, kind | FAMFS_LOCK_TRY));
	return leave_with(self, err && err != -EAGAIN ? raise_error(err, self->path)
						      : PyBool_FromLong(!err));
}

static PyObject *close_file(struct file *self, PyObject *unused)
{
	(void)unused;
	self->is_closed = true;
	return none_or_raise(self->users ? 0 : finish(self), self->path);
}

static void dealloc(struct file *self)
{
	finish(self);
	Py_DECREF(self->path);
	object_free(self);
}

static PyMethodDef methods[] = {
	METHOD("close", close_file, METH_NOARGS),
	METHOD("fill", fill, METH_VARARGS),
	METHOD("map", map, METH_NOARGS),
	METHOD("read", read_bytes, METH_VARARGS),
	METHOD("read_into", read_into, METH_VARARGS),
	METHOD("stat", get_stat, METH_NOARGS),
	METHOD("truncate", set_size, METH_O),
	METHOD("try_lock", try_lock, METH_VARARGS),
	METHOD("view", view, METH_VARARGS),
	METHOD("write", write_from, METH_VARARGS),
	{ 0 },
};

static PyType_Slot slots[] = { { Py_tp_dealloc, dealloc }, { Py_tp_methods, methods }, { 0 } };

PyType_Spec file_spec = { "famfs._native.File", sizeof(struct file), 0, INNER_TYPE_FLAGS, slots };
