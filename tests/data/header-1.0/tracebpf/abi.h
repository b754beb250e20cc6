/* SPDX-License-Identifier: MIT */
/*
 * The marker ABI, version 1 (docs/architecture.md). Binaries keep these numbers for good.
 *
 * Each executable or library has the probe sites tracebpf:begin, tracebpf:end and
 * tracebpf:event. All take (name, head, value, a, b, c, version). The low byte of head is the
 * kind, the next holds flags, and the upper half identifies the calling function. With
 * TRACEBPF_INLINE_, a, b and c hold the bytes of the name; otherwise a is the group and b the text.
 */
#ifndef TRACEBPF_ABI_H
#define TRACEBPF_ABI_H

#define TRACEBPF_ABI_MAGIC_ 0x74620000U /* the last argument is this plus the version */
#define TRACEBPF_ABI_VERSION_ 1U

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

#define TRACEBPF_SCOPED_ 0x100U
#define TRACEBPF_INLINE_ 0x200U
#define TRACEBPF_INLINE_MAX_ 24U
#define TRACEBPF_NAME_MAX_ 255U
#define TRACEBPF_TEXT_MAX_ 1023U

#endif
