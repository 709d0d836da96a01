/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The calls that take many paths, or many changes. */
#include "native.h"

/* For which the handle waits, and between looks at the signals. */
#define PATHS_AT_ONCE 1024

static int add_answers(struct famfs *fs, PyObject *paths, Py_ssize_t first, Py_ssize_t count,
		       PyObject *answers)
{
	PyObject *encoded[PATHS_AT_ONCE];
	const char *names[PATHS_AT_ONCE];
	int results[PATHS_AT_ONCE], err = 0;
	Py_ssize_t held = 0;

	for (; held < count; held++) {
		if (!PyUnicode_FSConverter(PyTuple_GetItem(paths, first + held), &encoded[held])) {
			err = -EINVAL;
			break;
		}
		names[held] = PyBytes_AsString(encoded[held]);
	}
	err = err ?: UNLOCKED(famfs_resolve_many(fs, names, count, 0, results, NULL));
	for (Py_ssize_t i = 0; i < count && !err; i++)
		PyList_SetItem(answers, first + i, PyBool_FromLong(!results[i]));
	while (held)
		Py_DECREF(encoded[--held]);
	if (err)
		raise_error(err, NULL);
	return err;
}

PyObject *handle_exists(struct handle *self, PyObject *iterable)
{
	PyObject *paths = PySequence_Tuple(iterable), *answers = NULL;
	struct session *session = paths ? handle_session(self) : NULL;
	const Py_ssize_t count = paths ? PyTuple_Size(paths) : 0;

	if (session)
		answers = PyList_New(count);
	for (Py_ssize_t at = 0; answers && at < count; at += PATHS_AT_ONCE)
		if (PyErr_CheckSignals() ||
		    add_answers(session->fs, paths, at, Py_MIN(count - at, PATHS_AT_ONCE), answers))
			Py_CLEAR(answers);
	if (session)
		session_release(session);
	Py_XDECREF(paths);
	return answers;
}

/* What a change was made from. */
struct source {
	PyObject *path;
	struct file *draft; /* entered */
};

/* The change points into the tuple. */
static bool parse_change(PyObject *tuple, struct famfs_change *change, struct source *source)
{
	PyObject *draft = NULL;

	change->attr.set = FAMFS_SET_MODE;
	if (!PyTuple_Check(tuple)) {
		PyErr_SetString(PyExc_TypeError, "a change is a tuple");
		return false;
	}
	if (!PyArg_ParseTuple(tuple, "IOO&yIIO&OO&y", &change->kind, &source->path, to_u64,
			      &change->dir, &change->name, &change->flags, &change->attr.mode,
			      to_u64, &change->size, &draft, to_u64, &change->to_dir,
			      &change->to_name))
		return false;
	if (change->kind != FAMFS_PUBLISH)
		return true;
	if (!PyObject_TypeCheck(draft, file_type)) {
		PyErr_SetString(PyExc_TypeError, "only a draft can be published");
		return false;
	}
	if (!file_enter((struct file *)draft))
		return false;
	source->draft = (struct file *)draft;
	change->attr.set = 0;
	change->file = source->draft->file;
	return true;
}

/* Takes over the drafts that were made, whatever happens. */
static PyObject *outcomes_new(struct session *session, const struct famfs_change *changes,
			      const struct source *sources, Py_ssize_t count)
{
	PyObject *outcomes = PyList_New(count);

	for (Py_ssize_t i = 0; i < count; i++) {
		struct famfs_file *made = changes[i].kind == FAMFS_DRAFT ? changes[i].file : NULL;
		PyObject *outcome;

		if (!outcomes) {
			UNLOCKED(famfs_file_close(made));
			continue;
		}
		outcome = changes[i].result ? error_new(changes[i].result, sources[i].path)
			  : made	    ? file_wrap(session, made, sources[i].path)
					    : Py_NewRef(Py_None);
		if (!outcome || PyList_SetItem(outcomes, i, outcome))
			Py_CLEAR(outcomes);
	}
	return outcomes;
}

PyObject *handle_commit(struct handle *self, PyObject *args)
{
	PyObject *tuples, *outcomes = NULL;
	struct famfs_change *changes;
	struct session *session;
	struct source *sources;
	Py_ssize_t count, parsed = 0;

	if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &tuples) ||
	    !(session = handle_session(self)))
		return NULL;
	count = PyTuple_Size(tuples);
	changes = PyMem_Calloc(count + 1, sizeof(*changes));
	sources = PyMem_Calloc(count + 1, sizeof(*sources));
	if (!changes || !sources) {
		PyErr_NoMemory();
		count = -1;
	}
	while (parsed < count &&
	       parse_change(PyTuple_GetItem(tuples, parsed), &changes[parsed], &sources[parsed]))
		parsed++;
	if (parsed == count) {
		/* An error that stops them all is also each one's result. */
		UNLOCKED(famfs_commit(session->fs, changes, count, FAMFS_EACH));
		outcomes = outcomes_new(session, changes, sources, count);
	}
	while (parsed--)
		if (sources[parsed].draft)
			file_leave(sources[parsed].draft);
	PyMem_Free(sources);
	PyMem_Free(changes);
	session_release(session);
	return outcomes;
}
