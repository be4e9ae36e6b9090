/* As much of stdio as LiteX's DRAM start-up uses. In a SoC without a console, text takes no room in ROM. */
#ifndef LNPU_STDIO_H
#define LNPU_STDIO_H

#include <stddef.h>

#include <generated/csr.h>

#ifdef CSR_UART_BASE
/* Knows %c, %s, %d, %u, %x and %p. Flags and widths are skipped. */
int printf(const char *format, ...) __attribute__((format(printf, 1, 2)));
#else
static inline int lnpu_no_console(int unused)
{
    return unused;
}
#define printf(...) lnpu_no_console(0 * sizeof(__builtin_printf(__VA_ARGS__)))
#endif

#endif
