package main

// A goroutine can move to another thread at any time, so its spans are async ones.

/*
#include <stdint.h>
#include <tracebpf.h>

const volatile void *const semaphore = TRACEBPF_SEMAPHORE();

// A Go string has no NUL at its end, so this copies one, up to 255 bytes.
#define TEXT(string) \
	char string##_text[256]; \
	__builtin_snprintf(string##_text, 256, "%.*s", (int)_GoStringLen(string), _GoStringPtr(string))

static void begin(_GoString_ name, uint64_t id)
{
	TEXT(name);
	TRACEBPF_ASYNC_BEGIN(name_text, id);
}

static void end(_GoString_ name, uint64_t id)
{
	TEXT(name);
	TRACEBPF_ASYNC_END(name_text, id);
}
*/
import "C"

import "sync/atomic"

// Traced says whether a tracer is attached. It makes no cgo call.
func Traced() bool {
	return atomic.LoadUint32((*uint32)(C.semaphore)) != 0
}

// A Span is paired by its name and id. Give the steps of a request the request's id.
type Span struct {
	name string
	id   uint64
}

// Begin opens a span, as in: defer Begin("parse", id).End()
func Begin(name string, id uint64) Span {
	if Traced() {
		C.begin(name, C.uint64_t(id))
	}
	return Span{name, id}
}

// End closes it, in any goroutine.
func (span Span) End() {
	if Traced() {
		C.end(span.name, C.uint64_t(span.id))
	}
}
