/* What a sender needs to know of the otlp format's messages. */
#ifndef LIB_FORMATS_OTLP_WRITE_H
#define LIB_FORMATS_OTLP_WRITE_H

#include "lib/base/text.h"

/* In an ExportTraceServiceRequest. Each flush writes a whole one, and two in a row are one too. */
uint64_t otlp_count_spans(struct text request);

#endif
