/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The owner of a mapped range. Every memoryview and array over the range refers to it. */
#include "native.h"

struct mapping {
	PyObject ob_base;
	struct loan *loan; /* NULL if it is empty */
	void *address;
	Py_ssize_t length;
	bool writable;
};

static int end_loan(struct loan *loan)
{
	loan_end(loan);
	return 0;
}

PyObject *mapping_wrap(struct session *session, const void *address, uint64_t length, bool writable)
{
	/* Aligned, as some readers check that even of no bytes. */
	static _Alignas(64) char nothing[1];
	struct loan *loan = address ? loan_new(session, address) : NULL;
	struct mapping *self;
	PyObject *view;

	if (address && !loan)
		return PyErr_NoMemory();
	self = (struct mapping *)PyType_GenericAlloc(mapping_type, 0);
	if (!self) {
		if (loan)
			UNLOCKED(end_loan(loan));
		return NULL;
	}
	self->loan = loan;
	self->address = address ? (void *)address : nothing;
	self->length = (Py_ssize_t)length;
	self->writable = writable;
	view = PyMemoryView_FromObject((PyObject *)self);
	Py_DECREF((PyObject *)self);
	return view;
}

static int get_buffer(struct mapping *self, Py_buffer *view, int flags)
{
	return PyBuffer_FillInfo(view, (PyObject *)self, self->address, self->length,
				 !self->writable, flags);
}

static void dealloc(struct mapping *self)
{
	if (self->loan)
		UNLOCKED(end_loan(self->loan));
	object_free(self);
}

static PyType_Slot slots[] = { { Py_tp_dealloc, dealloc }, { Py_bf_getbuffer, get_buffer }, { 0 } };

PyType_Spec mapping_spec = { "famfs._native.Mapping", sizeof(struct mapping), 0, INNER_TYPE_FLAGS,
			     slots };
