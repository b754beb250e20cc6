/* SPDX-License-Identifier: MIT */
/*
 * A thread that looks at the semaphore, since nothing tells a process that a tracer has come. It
 * takes the interpreter's lock only when that has happened, or the tracer has gone.
 */
#include "native.h"

#include <pthread.h>
#include <signal.h>
#include <time.h>

#define PERIOD_NS 20000000L

struct watcher {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool is_stopped;
};

static struct watcher *running;

/* Returns false once it is stopped. */
static bool rest(struct watcher *watcher)
{
    struct timespec until;

    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec += (until.tv_nsec + PERIOD_NS) / 1000000000;
    until.tv_nsec = (until.tv_nsec + PERIOD_NS) % 1000000000;
    pthread_mutex_lock(&watcher->lock);
    if (!watcher->is_stopped)
        pthread_cond_timedwait(&watcher->wake, &watcher->lock, &until);

    bool goes_on = !watcher->is_stopped;
    pthread_mutex_unlock(&watcher->lock);
    return goes_on;
}

static void *watch(void *watcher)
{
    pthread_setname_np(pthread_self(), "tracebpf-watch");
    while (rest(watcher)) {
        if (functions_are_behind()) {
            PyGILState_STATE state = PyGILState_Ensure();

            functions_follow_tracer();
            PyGILState_Release(state);
        }
    }
    return NULL;
}

/* The thread takes no signals, since the program may be waiting for them in its own. */
static int start(struct watcher *watcher)
{
    pthread_condattr_t attributes;
    sigset_t all, before;

    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&watcher->wake, &attributes);
    pthread_mutex_init(&watcher->lock, NULL);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    int error = pthread_create(&watcher->thread, NULL, watch, watcher);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

static PyObject *start_watcher(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    if (!running) {
        if (!(running = calloc(1, sizeof *running)))
            return PyErr_NoMemory();
        if ((errno = start(running))) {
            PyErr_SetFromErrno(PyExc_OSError);
            free(running);
            running = NULL;
            return NULL;
        }
    }
    functions_follow_tracer();
    return Py_BuildValue("");
}

static PyObject *stop_watcher(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    /* Another thread may start one while this waits. */
    for (struct watcher *watcher; (watcher = running); free(watcher)) {
        running = NULL;
        pthread_mutex_lock(&watcher->lock);
        watcher->is_stopped = true;
        pthread_cond_signal(&watcher->wake);
        pthread_mutex_unlock(&watcher->lock);

        PyThreadState *state = PyEval_SaveThread();
        pthread_join(watcher->thread, NULL);
        PyEval_RestoreThread(state);
    }
    return Py_BuildValue("");
}

PyMethodDef watcher_methods[] = {{"start_watcher", start_watcher, METH_NOARGS, NULL},
                                 {"stop_watcher", stop_watcher, METH_NOARGS, NULL},
                                 {0}};
