/* The part of the C library that the app and the compiler's own code call. start.c defines it. */
#ifndef MIDGE_STRING_H
#define MIDGE_STRING_H

#include <stddef.h>

void *memcpy(void *restrict target, const void *restrict source, size_t byte_count);
void *memset(void *target, int value, size_t byte_count);

#endif
