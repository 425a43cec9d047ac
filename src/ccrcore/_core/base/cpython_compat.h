/* Every use of CPython's private or unstable internals. Check each one against a new version of
 * CPython before adding that version below. */
#ifndef CCR_CPYTHON_COMPAT_H
#define CCR_CPYTHON_COMPAT_H

#include <Python.h>
#include <stdbool.h>

#if PY_VERSION_HEX < 0x030E0000 || PY_VERSION_HEX >= 0x03100000
#error "ccrcore uses CPython internals, and has been checked against 3.14 and 3.15 only"
#endif

#ifdef Py_GIL_DISABLED
#define CCR_HAS_GIL 0
#else
#define CCR_HAS_GIL 1
#endif

#define CCR_RECURSION_REMAINING (PyThreadState_Get()->py_recursion_remaining)

static inline int ccr_get_recursion_depth(void) {
    return Py_GetRecursionLimit() - CCR_RECURSION_REMAINING;
}

/* Raises this thread's remaining recursion depth by `frames`. */
static inline void ccr_add_recursion_depth(int frames) { CCR_RECURSION_REMAINING += frames; }

/* Returns true if the caller has the only reference, so that reusing `object` is unobservable. */
static inline bool ccr_is_uniquely_referenced(PyObject *object) { return Py_REFCNT(object) == 1; }

/* Adds a reference that another thread will release. Without a GIL, that release would otherwise be
 * queued for the owning thread under a contended lock, and the object would stay alive for as long
 * as that thread sleeps. */
static inline void ccr_incref_shared(PyObject *object) {
#ifdef Py_GIL_DISABLED
    if (_Py_IsOwnedByCurrentThread(object)) {
        _Py_atomic_add_ssize(&object->ob_ref_shared, 1 << _Py_REF_SHARED_SHIFT);
        return;
    }
#endif
    Py_INCREF(object);
}

/* Converts a reference that the caller holds into a shared one. */
static inline void ccr_make_ref_shared(PyObject *object) {
#ifdef Py_GIL_DISABLED
    if (_Py_IsOwnedByCurrentThread(object)) {
        ccr_incref_shared(object);
        Py_DECREF(object);
    }
#else
    (void)object;
#endif
}

/* Converts the reference from `holder` to `object`, if another thread owns `holder`. */
static inline void ccr_make_field_ref_shared(PyObject *holder, PyObject *object) {
#ifdef Py_GIL_DISABLED
    if (!_Py_IsOwnedByCurrentThread(holder)) ccr_make_ref_shared(object);
#else
    (void)holder, (void)object;
#endif
}

/* Without a GIL, avoids contention on the reference count of a function that many threads call. */
static inline void ccr_defer_refcount(PyObject *object) {
#ifdef Py_GIL_DISABLED
    PyUnstable_Object_EnableDeferredRefcount(object);
#else
    (void)object;
#endif
}

static inline int ccr_store_visited(PyObject *object, void *last) {
    *(PyObject **)last = object;
    return 0;
}

/* Returns the immutable map of a context's variables, for comparison only; setting a variable
 * replaces the map. It has no accessor, but is the last object that `tp_traverse` visits. */
static inline PyObject *ccr_get_context_variables(PyObject *context) {
    PyObject *last = NULL;
    Py_TYPE(context)->tp_traverse(context, ccr_store_visited, &last);
    return last;
}

/* Returns true if `base` is the object's `tp_base`. Much cheaper than a failing MRO search. */
static inline bool ccr_has_direct_base(PyObject *object, PyTypeObject *base) {
    return Py_TYPE(object)->tp_base == base;
}

/* `list` must be private to this thread. Allocates nothing; a one-item list keeps its capacity. */
static inline void ccr_clear_list(PyObject *list) {
    if (PyList_GET_SIZE(list) == 1) {
        Py_SET_SIZE(list, 0);
        Py_DECREF(((PyListObject *)list)->ob_item[0]);
    } else {
        PyList_SetSlice(list, 0, PY_SSIZE_T_MAX, NULL);
    }
}

/* Hides the exception that this thread is handling, until the matching pop. */
typedef struct {
    _PyErr_StackItem item, *outer;
} ccr_exception_scope;

static inline void ccr_push_exception_scope(ccr_exception_scope *scope) {
    PyThreadState *state = PyThreadState_Get();
    *scope = (ccr_exception_scope){.outer = state->exc_info};
    state->exc_info = &scope->item;
}

static inline void ccr_pop_exception_scope(ccr_exception_scope *scope) {
    PyThreadState_Get()->exc_info = scope->outer;
    Py_XDECREF(scope->item.exc_value);
}

/* Returns false for an immortal object, and for one whose reference counts have been merged. */
static inline bool ccr_is_owned_by_other_thread(PyObject *object) {
#ifdef Py_GIL_DISABLED
    return !_Py_IsOwnedByCurrentThread(object) && _Py_atomic_load_uintptr_relaxed(&object->ob_tid);
#else
    (void)object;
    return false;
#endif
}

/* Steals the reference to `value`. */
static inline void ccr_set_stop_value(PyObject *stop_iteration, PyObject *value) {
    Py_SETREF(((PyStopIterationObject *)stop_iteration)->value, value);
}

static inline bool ccr_has_traceback(PyObject *error) {
    return ((PyBaseExceptionObject *)error)->traceback != NULL;
}

/* These two return borrowed references, or NULL. */
#define ccr_get_type_dict(type) (((PyTypeObject *)(type))->tp_dict)
#define ccr_find_in_type(type, name) _PyType_Lookup(type, name)

#define ccr_get_type_version(instance) \
    __atomic_load_n(&Py_TYPE(instance)->tp_version_tag, __ATOMIC_RELAXED)
#define ccr_assign_type_version(type) PyUnstable_Type_AssignVersionTag(type)
#define ccr_get_method_definition(descriptor) (((PyMethodDescrObject *)(descriptor))->d_method)
#define ccr_get_member_offset(descriptor) (((PyMemberDescrObject *)(descriptor))->d_member->offset)
#define ccr_visit_gc_objects(visit, argument) PyUnstable_GC_VisitObjects(visit, argument)

/* Exchanges the thread's two async generator hooks with `hooks`. sys.set_asyncgen_hooks would cost
 * more than a task's step. */
static inline void ccr_swap_asyncgen_hooks(PyObject *hooks[2]) {
    PyThreadState *state = PyThreadState_Get();
    PyObject *first_iteration = state->async_gen_firstiter, *finalizer = state->async_gen_finalizer;
    state->async_gen_firstiter = hooks[0];
    state->async_gen_finalizer = hooks[1];
    hooks[0] = first_iteration;
    hooks[1] = finalizer;
}

/* The remaining functions write slots that Cython cannot declare, on a type that is ready. */

static inline void ccr_write_iterator_slots(PyTypeObject *type, PyAsyncMethods *methods,
                                            iternextfunc next) {
    type->tp_as_async = methods;
    type->tp_iternext = next;
}

static inline void ccr_set_collector_slots(PyTypeObject *type, void *traverse, void *clear) {
    type->tp_traverse = (traverseproc)traverse;
    type->tp_clear = (inquiry)clear;
}

static inline void ccr_make_method_descriptor(PyObject *type, Py_ssize_t vectorcall_offset) {
    ((PyTypeObject *)type)->tp_vectorcall_offset = vectorcall_offset;
    ((PyTypeObject *)type)->tp_call = PyVectorcall_Call;
    ((PyTypeObject *)type)->tp_flags |=
        Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR | Py_TPFLAGS_IMMUTABLETYPE;
}

#endif
