#ifndef LIB_BASE_VERSION_H
#define LIB_BASE_VERSION_H

#define VERSION "1.0.0"

#endif
