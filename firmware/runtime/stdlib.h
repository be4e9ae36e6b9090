/* As much of stdlib as LiteX's DRAM start-up uses. */
#ifndef LNPU_STDLIB_H
#define LNPU_STDLIB_H

#include <stddef.h>

#define abs __builtin_abs

#endif
