/* Softmax and arg max, equal to TFLite Micro's. They are written for a CPU that multiplies and shifts one
 * bit a cycle: each fixed-point product is one instruction, and none is spent on a result that must be 0. */
#include "kernels.h"

#include <stdbool.h>

#include "litenpu_formats.h"

/* a * b / 2^31 with halves upwards, for a and b below 2^31. */
static inline uint32_t high_multiply(uint32_t a, uint32_t b)
{
    return ((uint32_t)((uint64_t)(a << 1) * (b << 1) >> 32) + 1) >> 1;
}

/* The same for a signed a below 2^30 in size. */
static inline int32_t high_multiply_signed(int32_t a, uint32_t b)
{
    return ((int32_t)((int64_t)(a * 2) * (int64_t)(b << 1) >> 32) + 1) >> 1;
}

/* value / 2^shift with halves upwards, for a shift from 1 to 32. */
static inline uint32_t rounding_shift(uint32_t value, uint32_t shift)
{
    return ((value >> (shift - 1)) + 1) >> 1;
}

/* Shifts a value that is not 0 left until its top bit is set, and returns how many bits it had. */
static uint32_t normalise(uint32_t *value)
{
    uint32_t bits = *value, length = 32;
    for (; bits < 1u << 24; length -= 8)
        bits <<= 8;
    for (; bits < 1u << 31; length--)
        bits <<= 1;
    *value = bits;
    return length;
}

/* 1 / x in Q0.31, for x from 1 to 2 in Q1.31: a straight line, then three steps of Newton's method. */
static uint32_t reciprocal(uint32_t x)
{
    const int32_t offset = 1515870810, slope = -1010580540; /* 48/17 and -32/17 in Q2.29 */
    uint32_t half = x >> 1;
    uint32_t estimate = offset + high_multiply_signed(slope, half);
    for (int step = 0; step < 3; step++)
        estimate += 4 * high_multiply_signed((1 << 29) - high_multiply(half, estimate), estimate);
    return estimate < 1u << 30 ? 2 * estimate : INT32_MAX;
}

static inline int32_t element(const void *row, uint32_t index, bool wide)
{
    return wide ? ((const int16_t *)row)[index] : ((const int8_t *)row)[index];
}

/* The largest element. `position` gets the first place that has it. */
static int32_t maximum(const void *row, uint32_t depth, bool wide, uint32_t *position)
{
    int32_t top = INT32_MIN;
    for (uint32_t index = 0; index < depth; index++) {
        int32_t value = element(row, index, wide);
        if (value > top) {
            top = value;
            *position = index;
        }
    }
    return top;
}

static void softmax_int8(const struct lnpu_kernel *kernel, const uint32_t *powers, const int8_t *row,
                         int32_t top, void *results)
{
    const uint32_t depth = kernel->depth, entries = kernel->entries, bits = 8 * kernel->output_bytes;
    uint32_t total = 0; /* Q12.19 */
    for (uint32_t index = 0; index < depth; index++) {
        uint32_t distance = top - row[index];
        if (distance < entries && total < 1u << 31)
            total += rounding_shift(powers[distance], 12);
    }
    total |= total < 1u << 19 ? 1u << 19 : 0; /* The top element alone gives this much. */

    const uint32_t shift = normalise(&total) + 11 - bits, factor = reciprocal(total);
    const uint32_t least = shift < 32 ? 1u << (shift - 1) : UINT32_MAX, full = (1u << bits) - 1;
    for (uint32_t index = 0; index < depth; index++) {
        uint32_t distance = top - row[index], level = 0;
        uint32_t power = distance < entries ? powers[distance] : 0;
        if (power >= least) {
            level = rounding_shift(high_multiply(factor, power), shift);
            level = level < full ? level : full;
        }
        if (bits == 8)
            ((uint8_t *)results)[index] = level ^ 0x80;
        else
            ((uint16_t *)results)[index] = level ^ 0x8000;
    }
}

/* A curve's value at a position from 0 to 65535. */
static int32_t interpolate(const int16_t *curve, uint32_t position)
{
    const int16_t *point = curve + (position >> 7);
    int32_t base = point[0];
    return base + (((point[1] - base) * (int32_t)(position & 127) + 64) >> 7);
}

/* distance * multiplier / 2^shift, rounded as TFLite rounds its negative. */
static uint32_t scale_distance(const struct lnpu_kernel *kernel, uint32_t distance)
{
    const uint32_t shift = kernel->shift;
    if (shift < 31)
        distance <<= 31 - shift;
    uint32_t high = ((uint64_t)distance * kernel->multiplier + (1u << 30) - 1) >> 31;
    return shift > 31 ? rounding_shift(high, shift - 31) : high;
}

static void softmax_int16(const struct lnpu_kernel *kernel, const int16_t *curves, const int16_t *row,
                          int32_t top, int16_t *results)
{
    const uint32_t depth = kernel->depth;
    uint32_t total = 0; /* Q16.15 */
    for (uint32_t index = 0; index < depth; index++) {
        uint32_t distance = scale_distance(kernel, top - row[index]);
        int32_t power = interpolate(curves, distance < 65535 ? 65535 - distance : 0);
        results[index] = power;
        total += power;
    }
    total |= total < 1u << 14 ? 1u << 14 : 0; /* The top element alone gives more. */

    const uint32_t shift = normalise(&total) - 1, position = rounding_shift(total, 15) - 65536;
    const uint32_t factor = interpolate(curves + LNPU_CURVE_POINTS, position < 65535 ? position : 65535);
    for (uint32_t index = 0; index < depth; index++) {
        uint32_t level = rounding_shift(results[index] * factor, shift);
        results[index] = level < INT16_MAX ? level : INT16_MAX;
    }
}

/* Bytes that one row gives, or 0 if the parameters are not those of this kind of kernel. */
static uint32_t result_bytes(uint32_t kind, const struct lnpu_kernel *kernel, uint32_t table_bytes)
{
    const uint32_t in = kernel->input_bytes, out = kernel->output_bytes;
    if (kernel->depth - 1 >= 1u << 28 || in - 1 > 1)
        return 0;
    if (kind == LNPU_STEP_ARG_MAX)
        return out == 4 || out == 8 ? out : 0;
    bool tables_fit = in == 1 ? kernel->entries <= table_bytes / 4
                              : table_bytes >= 4 * LNPU_CURVE_POINTS && kernel->shift - 16 <= 62 - 16;
    if (kind != LNPU_STEP_SOFTMAX || !tables_fit || out < in || out > 2)
        return 0;
    return kernel->depth << (out - 1);
}

int lnpu_run_kernel(uint32_t kind, const void *parameters, uint32_t parameter_bytes, const void *source,
                    uint32_t source_bytes, void *destination, uint32_t destination_bytes)
{
    if (parameter_bytes < sizeof(struct lnpu_kernel))
        return -1;
    const struct lnpu_kernel kernel = *(const struct lnpu_kernel *)parameters;
    const void *tables = (const struct lnpu_kernel *)parameters + 1;
    const bool wide = kernel.input_bytes == 2;
    const uint32_t in = kernel.depth << wide, out = result_bytes(kind, &kernel, parameter_bytes - sizeof kernel);
    if (out == 0)
        return -1;
    uint32_t rows = 0;
    for (; source_bytes >= in && destination_bytes >= out; rows++) {
        source_bytes -= in;
        destination_bytes -= out;
    }
    if (source_bytes || destination_bytes)
        return -1;

    for (; rows; rows--) {
        uint32_t position = 0;
        int32_t top = maximum(source, kernel.depth, wide, &position);
        if (kind == LNPU_STEP_ARG_MAX) {
            ((uint32_t *)destination)[out / 4 - 1] = 0;
            ((uint32_t *)destination)[0] = position;
        } else if (wide) {
            softmax_int16(&kernel, tables, source, top, destination);
        } else {
            softmax_int8(&kernel, tables, source, top, destination);
        }
        source = (const uint8_t *)source + in;
        destination = (uint8_t *)destination + out;
    }
    return 0;
}
