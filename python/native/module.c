/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The module, and what its types share: errors, signals and conversions. */
#include "native.h"

#include <time.h>

/* Taking the GIL from a busy thread costs 5 ms, so not too often. */
#define SIGNALS_EVERY_NS 50000000

PyTypeObject *handle_type, *file_type, *mapping_type, *watch_type, *stat_type;

PyObject *error_new(int err, PyObject *path)
{
	/* It may quote a name. */
	PyObject *why = PyUnicode_DecodeFSDefault(famfs_strerror(err));

	return why ? PyObject_CallFunction(PyExc_OSError, path ? "iNO" : "iN", -err, why, path)
		   : NULL;
}

PyObject *raise_error(int err, PyObject *path)
{
	PyObject *error = PyErr_Occurred() ? NULL : error_new(err, path);

	if (error)
		PyErr_SetObject((PyObject *)Py_TYPE(error), error);
	Py_XDECREF(error);
	return NULL;
}

PyObject *none_or_raise(int err, PyObject *path)
{
	return err ? raise_error(err, path) : Py_NewRef(Py_None);
}

static PyStructSequence_Field stat_fields[] = {
	{ "id", "names the file on every host, and is never used again" },
	{ "size", NULL },
	{ "space", "bytes of the pool that it takes" },
	{ "mode", "type and permissions, as st_mode" },
	{ "uid", NULL },
	{ "gid", NULL },
	{ "nlink", NULL },
	{ "mtime_ns", NULL },
	{ "ctime_ns", NULL },
	{ "kept", "marked never to be evicted" },
	{ "partial", "a cached file with ranges absent" },
	{ NULL, NULL },
};

static PyStructSequence_Desc stat_description = { "famfs.Stat", "A file's attributes.", stat_fields,
						  sizeof(stat_fields) / sizeof(*stat_fields) - 1 };

PyObject *stat_new(const struct famfs_stat *st)
{
	return PyObject_CallFunction((PyObject *)stat_type, "((KKKIIIILLNN))",
				     (unsigned long long)st->id, (unsigned long long)st->size,
				     (unsigned long long)st->space, st->mode, st->uid, st->gid,
				     st->nlink, (long long)st->mtime, (long long)st->ctime,
				     PyBool_FromLong(st->flags & FAMFS_STAT_KEPT),
				     PyBool_FromLong(st->flags & FAMFS_STAT_PARTIAL));
}

void object_free(void *self)
{
	PyTypeObject *type = Py_TYPE(self);

	PyObject_Free(self);
	Py_DECREF((PyObject *)type);
}

int to_u64(PyObject *number, void *result)
{
	PyObject *index = PyNumber_Index(number);

	if (!index)
		return 0;
	*(uint64_t *)result = PyLong_AsUnsignedLongLong(index);
	Py_DECREF(index);
	if (!PyErr_Occurred())
		return 1;
	PyErr_Clear();
	PyErr_Format(PyExc_ValueError, "a size or an offset is from 0 to 2**64 - 1, not %R",
		     number);
	return 0;
}

int long_call_is_interrupted(void *context)
{
	struct long_call *call = context;
	struct timespec time;
	int64_t now;
	int raised;

	clock_gettime(CLOCK_MONOTONIC, &time);
	now = time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
	if (!call->check_at)
		call->check_at = now + SIGNALS_EVERY_NS;
	if (now < call->check_at)
		return 0;
	call->check_at = 0;
	PyEval_RestoreThread(call->thread);
	raised = PyErr_CheckSignals();
	call->thread = PyEval_SaveThread();
	return raised;
}

void long_call_begin(struct long_call *call)
{
	*call = (struct long_call){ .options = { .is_interrupted = long_call_is_interrupted,
						 .context = call },
				    .thread = PyEval_SaveThread() };
}

void long_call_end(struct long_call *call)
{
	PyEval_RestoreThread(call->thread);
}

static PyObject *format(PyObject *module, PyObject *args)
{
	struct famfs_format_options options = { 0 };
	PyObject *pool, *encoded;
	int err;

	(void)module;
	if (!PyArg_ParseTuple(args, "OO&zzI", &pool, to_u64, &options.size, &options.label,
			      &options.host, &options.flags) ||
	    !PyUnicode_FSConverter(pool, &encoded))
		return NULL;
	{
		const char *path = PyBytes_AsString(encoded);

		err = UNLOCKED(famfs_format(path, &options));
	}
	Py_DECREF(encoded);
	return none_or_raise(err, pool);
}

static PyMethodDef functions[] = { METHOD("format", format, METH_VARARGS), { 0 } };

static struct PyModuleDef definition = { PyModuleDef_HEAD_INIT, .m_name = "famfs._native",
					 .m_size = -1, .m_methods = functions };

#define CONSTANT(name)                                                                             \
	{                                                                                          \
#name, FAMFS_##name                                                                \
	}

static const struct {
	const char *name;
	long value;
} constants[] = {
	CONSTANT(CREATE),	  CONSTANT(MKDIR),	     CONSTANT(DRAFT),
	CONSTANT(PUBLISH),	  CONSTANT(UNLINK),	     CONSTANT(RMDIR),
	CONSTANT(RENAME),	  CONSTANT(NOREPLACE),	     CONSTANT(INHERIT),
	CONSTANT(FORMAT_FORCE),	  CONSTANT(FORMAT_COHERENT), CONSTANT(LOCK_SHARED),
	CONSTANT(LOCK_EXCLUSIVE), CONSTANT(QUOTA_EVICT),     CONSTANT(LINKED),
	CONSTANT(UNLINKED),	  CONSTANT(CHANGED),	     CONSTANT(ROOT),
};

static int add_type(PyObject *module, PyTypeObject **type, void *made)
{
	*type = made;
	return made ? PyModule_AddType(module, made) : -1;
}

PyMODINIT_FUNC PyInit__native(void)
{
	PyObject *module = loans_init() ? PyErr_NoMemory() : PyModule_Create(&definition);
	int failed = !module || add_type(module, &handle_type, PyType_FromSpec(&handle_spec)) ||
		     add_type(module, &file_type, PyType_FromSpec(&file_spec)) ||
		     add_type(module, &mapping_type, PyType_FromSpec(&mapping_spec)) ||
		     add_type(module, &watch_type, PyType_FromSpec(&watch_spec)) ||
		     add_type(module, &stat_type, PyStructSequence_NewType(&stat_description)) ||
		     PyModule_AddStringConstant(module, "VERSION", FAMFS_VERSION);

	for (size_t i = 0; i < sizeof(constants) / sizeof(*constants) && !failed; i++)
		failed = PyModule_AddIntConstant(module, constants[i].name, constants[i].value);
	if (failed)
		Py_CLEAR(module);
	return module;
}
