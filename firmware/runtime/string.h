/* The two functions that GCC itself calls. */
#ifndef LNPU_STRING_H
#define LNPU_STRING_H

#include <stddef.h>

void *memcpy(void *destination, const void *source, size_t bytes);
void *memset(void *destination, int value, size_t bytes);

#endif
