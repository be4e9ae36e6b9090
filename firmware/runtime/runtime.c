/* What a program needs beside LiteX's start-up code. A C library would not fit the block RAM that is left. */
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef uint32_t __attribute__((may_alias)) word;

/* No interrupt is enabled, so only a crash comes here. */
__attribute__((weak)) void isr(void)
{
    for (;;)
        continue;
}

/* LiteX after 2024.12 calls these two. Its own set up interrupts, run constructors and need a C library. */
__attribute__((weak)) void litex_startup_init(void)
{
}

__attribute__((weak)) void litex_print_size(uint64_t bytes)
{
    printf("%uB", (unsigned)bytes);
}

void *memcpy(void *destination, const void *source, size_t bytes)
{
    uint8_t *to = destination;
    const uint8_t *from = source;
    if (((uintptr_t)to | (uintptr_t)from) % sizeof(word) == 0)
        for (; bytes >= sizeof(word); bytes -= sizeof(word), to += sizeof(word), from += sizeof(word))
            *(word *)to = *(const word *)from;
    while (bytes--)
        *to++ = *from++;
    return destination;
}

void *memset(void *destination, int value, size_t bytes)
{
    uint8_t *to = destination;
    if (value == 0 && (uintptr_t)to % sizeof(word) == 0)
        for (; bytes >= sizeof(word); bytes -= sizeof(word), to += sizeof(word))
            *(word *)to = 0;
    while (bytes--)
        *to++ = value;
    return destination;
}

#ifdef CSR_UART_BASE
#define CONSOLE_POLLS (CONFIG_CLOCK_FREQUENCY / 1000)

/* A console that nobody reads is waited for once, and then loses characters until it has room again. */
static void put_character(char character)
{
    static bool unread;
    if (character == '\n')
        put_character('\r');
    for (uint32_t polls = unread ? 0 : CONSOLE_POLLS; polls && uart_txfull_read(); polls--)
        continue;
    unread = uart_txfull_read();
    if (!unread)
        uart_rxtx_write(character);
}

static void put_number(uint32_t value, uint32_t base)
{
    if (value >= base)
        put_number(value / base, base);
    put_character("0123456789abcdef"[value % base]);
}

static void put_value(char conversion, uintptr_t value)
{
    bool negative = conversion == 'd' && (int32_t)value < 0;
    if (negative)
        put_character('-');
    if (conversion == 'c')
        put_character(value);
    else if (conversion == 's')
        for (const char *text = (const char *)value; *text; text++)
            put_character(*text);
    else
        put_number(negative ? -value : value, conversion == 'x' || conversion == 'p' ? 16 : 10);
}

int printf(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    for (; *format; format++) {
        if (*format != '%' || *++format == '%') {
            put_character(*format);
            continue;
        }
        while (*format == 'l' || (*format >= ' ' && *format <= '9'))
            format++;
        put_value(*format, va_arg(arguments, uintptr_t));
    }
    va_end(arguments);
    return 0;
}
#endif
