/* SPDX-License-Identifier: MIT */
/*
 * The marker ABI, version 2 (docs/internals/architecture.md). Binaries keep these numbers for good.
 *
 * Each executable or library has the probes tracebpf:begin, tracebpf:end and tracebpf:event. All
 * take (name, head, value or text, group, frame, anchor, version). The lower half of the head
 * locates the marker's site, and the upper half holds the kind and the flags below.
 */
#ifndef TRACEBPF_ABI_H
#define TRACEBPF_ABI_H

#define TRACEBPF_ABI_MAGIC_ 0x74620000U /* the last argument is this plus the version */
#define TRACEBPF_ABI_VERSION_ 2U

#define TRACEBPF_BEGIN_ 1U
#define TRACEBPF_END_ 2U
#define TRACEBPF_ARG_INT_ 3U
#define TRACEBPF_ARG_DOUBLE_ 4U
#define TRACEBPF_ARG_STR_ 5U
#define TRACEBPF_ASYNC_BEGIN_ 6U
#define TRACEBPF_ASYNC_END_ 7U
#define TRACEBPF_TIMER_START_ 8U
#define TRACEBPF_TIMER_STOP_ 9U
#define TRACEBPF_INSTANT_ 10U
#define TRACEBPF_LOG_ 11U
#define TRACEBPF_COUNTER_INT_ 12U
#define TRACEBPF_COUNTER_DOUBLE_ 13U
#define TRACEBPF_FLOW_OUT_ 14U
#define TRACEBPF_FLOW_IN_ 15U
#define TRACEBPF_PAUSE_ 16U
#define TRACEBPF_RESUME_ 17U
#define TRACEBPF_SNAPSHOT_ 18U
#define TRACEBPF_ASYNC_ENTER_ 19U
#define TRACEBPF_ASYNC_LEAVE_ 20U
#define TRACEBPF_CALIBRATE_ 21U /* no marker: it directly follows one, to time what that cost */
#define TRACEBPF_KIND_MASK_ 0x1fU

#define TRACEBPF_HAS_ANCHOR_ 0x20U
#define TRACEBPF_SCOPED_ 0x100U
#define TRACEBPF_HAS_NAME_ 0x200U /* the tracer must read it, since the site does not hold it */
#define TRACEBPF_HAS_GROUP_ 0x400U
#define TRACEBPF_HAS_TEXT_ 0x800U

/* Async ids that a package makes up, as opposed to a program's own, start here. */
#define TRACEBPF_FIRST_AUTOMATIC_ID_ 1000000000000000ULL
#define TRACEBPF_AUTOMATIC_IDS_ 1000000000000ULL

#define TRACEBPF_NAME_MAX_ 255U
#define TRACEBPF_TEXT_MAX_ 1023U

/*
 * A site is a string among the program's constants, so that any function can have one: this, a
 * letter for the marker, and then on lines of their own its file, its line, and the source text of
 * its name and its group. The head holds its distance from the semaphore, or 0 for no site.
 */
#define TRACEBPF_SITE_MAGIC_ "\001tracebpf2"

#endif
