/* Softmax, log softmax, arg max and L2 normalisation, equal to TFLite Micro's. They are written for a CPU
 * that multiplies and shifts one bit a cycle: a fixed-point product is one instruction, and none is spent on
 * a result that must be 0. Qm.n is a value with n bits after the point. */
#include "kernels.h"

#include <stdbool.h>

#include "litenpu_formats.h"

/* ROM is scarce, so all but the int8 softmax is built for size. */
#define SMALL static __attribute__((noinline, cold))
#define SHARED static __attribute__((noinline))

/* DRAM is slow and has no cache, so a short input is read once, in words, to the stack. */
#define SHORT_WORDS 16

/* One row of a kernel's input, with its largest element. */
struct row {
    struct lnpu_kernel kernel;
    const void *tables, *values;
    void *results;
    int32_t top;
};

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
    return ((value >> ((shift - 1) & 31)) + 1) >> 1;
}

/* value * multiplier / 2^shift, rounded as TFLite rounds its negative. */
SMALL uint32_t scale(uint32_t value, uint32_t multiplier, uint32_t shift)
{
    if (shift < 31)
        value <<= 31 - shift;
    uint32_t high = ((uint64_t)value * multiplier + (1u << 30) - 1) >> 31;
    return shift > 31 ? rounding_shift(high, shift - 31) : high;
}

/* The number of bits in a value, and at least 1. */
SHARED uint32_t bit_length(uint32_t value)
{
    uint32_t length = 32;
    for (value |= 1; value < 1u << 24; length -= 8)
        value <<= 8;
    for (; value < 1u << 31; length--)
        value <<= 1;
    return length;
}

/* 1 / (1 + x) in Q0.31, for the x in the low 31 bits: a straight line, then three Newton steps. */
SHARED uint32_t reciprocal(uint32_t x)
{
    const int32_t offset = 1515870810, slope = -1010580540; /* 48/17 and -32/17 in Q2.29 */
    uint32_t half = x >> 1 | 1u << 30;
    uint32_t estimate = offset + high_multiply_signed(slope, half);
    for (int step = 0; step < 3; step++)
        estimate += 4 * high_multiply_signed((1 << 29) - high_multiply(half, estimate), estimate);
    return estimate < 1u << 30 ? 2 * estimate : INT32_MAX;
}

/* ln(x) in Q5.26, for x from 1 in Q12.19. Powers of the square root of 2 bring x near the fourth root of
 * 1/2, where a ratio of polynomials fits. fixed_point.py derives the constants. */
static int32_t logarithm(uint32_t x)
{
    const uint32_t root = 1518500250, centre = 1805811301, ln2 = 1488522236, length = bit_length(x);
    uint32_t rest = x << (31 - length), quarter_octaves = 4 * (length - 19) - 1;
    if (bit_length(high_multiply(x, root)) < length) {
        rest = 2 * high_multiply(rest, root);
        quarter_octaves -= 2;
    }
    const int32_t gap = 2 * (rest - centre);
    const uint32_t size = gap < 0 ? -gap : gap, square = high_multiply(size, size);
    const int32_t cubic = high_multiply_signed(high_multiply_signed(gap, square), 117049297);
    const int32_t numerator = high_multiply_signed(gap, rest) + cubic;
    const uint32_t series = 1057819769 + gap + high_multiply(square, 127690142);
    const uint32_t mean = (rest + centre + 1) >> 1;
    const uint32_t inverse = reciprocal(high_multiply(mean, series) + high_multiply_signed(gap, 638450708));
    const int32_t fraction = high_multiply_signed((numerator + 32 - (numerator < 0)) >> 6, inverse);
    return 2 * (high_multiply(quarter_octaves << 23, ln2) + fraction);
}

/* A curve's value at a position, which is clamped to 16 bits. */
SMALL int32_t interpolate(const int16_t *curve, int32_t position)
{
    position = position < 0 ? 0 : position > 65535 ? 65535 : position;
    const int16_t *point = curve + (position >> 7);
    int32_t base = point[0];
    return base + (((point[1] - base) * (position & 127) + 64) >> 7);
}

static inline int32_t element(const void *values, uint32_t index, bool wide)
{
    return wide ? ((const int16_t *)values)[index] : ((const int8_t *)values)[index];
}

static inline void store(void *results, uint32_t index, bool wide, uint32_t value)
{
    if (wide)
        ((uint16_t *)results)[index] = value;
    else
        ((uint8_t *)results)[index] = value;
}

/* Sets the row's top, and returns the first place that has it. */
static uint32_t find_top(struct row *row)
{
    int32_t top = INT32_MIN;
    uint32_t position = 0;
    for (uint32_t index = 0; index < row->kernel.depth; index++) {
        int32_t value = element(row->values, index, row->kernel.input_bytes == 2);
        if (value > top) {
            top = value;
            position = index;
        }
    }
    row->top = top;
    return position;
}

/* The sum of exp(value - top) in Q12.19. It stops growing when no share of it can count. */
static uint32_t sum_int8(const struct row *row)
{
    const uint32_t *powers = row->tables;
    const int8_t *value = row->values, *end = value + row->kernel.depth;
    uint32_t total = 0;
    do {
        uint32_t distance = row->top - *value;
        if (distance < row->kernel.entries)
            total += rounding_shift(powers[distance], 12);
    } while (++value != end && total < 1u << 31);
    return total;
}

/* The same in Q16.15. Each term is left in the results. */
SMALL uint32_t sum_int16(const struct row *row)
{
    uint32_t total = 0;
    for (uint32_t index = 0; index < row->kernel.depth; index++) {
        uint32_t distance = row->top - element(row->values, index, true);
        uint32_t position = 65535 - scale(distance, row->kernel.multiplier, row->kernel.shift);
        uint32_t power = interpolate(row->tables, position);
        store(row->results, index, true, power);
        total += power;
    }
    return total;
}

static void softmax_int8(const struct row *row, uint32_t total)
{
    const bool wide = row->kernel.output_bytes == 2;
    const uint32_t length = bit_length(total), factor = reciprocal(total << (32 - length));
    const uint32_t shift = length + (wide ? -5 : 3), middle = wide ? 0x8000 : 0x80;
    const uint32_t half = 1u << ((shift - 1) & 31), entries = shift < 32 ? row->kernel.entries : 0;
    const uint32_t *powers = row->tables;
    const int32_t top = row->top;
    const int8_t *value = row->values, *end = value + row->kernel.depth;
    uint8_t *result = row->results;
    do {
        uint32_t distance = top - *value, level = 0, power;
        if (distance < entries && (power = powers[distance]) >= half) {
            level = rounding_shift(high_multiply(factor, power), shift);
            level -= level == 2 * middle;
        }
        store(result, 0, wide, level - middle);
        result += 1 + wide;
    } while (++value != end);
}

SMALL void softmax_int16(const struct row *row, uint32_t total)
{
    const uint32_t length = bit_length(total), position = rounding_shift(total << (32 - length), 15) - 65536;
    const uint32_t factor = interpolate((const int16_t *)row->tables + LNPU_CURVE_POINTS, position);
    for (uint32_t index = 0; index < row->kernel.depth; index++) {
        uint32_t level = rounding_shift(element(row->results, index, true) * factor, length - 1);
        store(row->results, index, true, level < INT16_MAX ? level : INT16_MAX);
    }
}

SMALL void log_softmax(const struct row *row, uint32_t total, const struct lnpu_logarithm *terms)
{
    const bool wide = row->kernel.input_bytes == 2;
    total <<= wide ? 4 : 0;
    const int32_t log_total = total - (1u << 19) < 0x7ff80000 ? logarithm(total) : 0;
    const uint32_t common = scale(log_total > 0 ? log_total : 0, terms->sum_multiplier, terms->sum_shift);
    const int32_t lowest = wide ? INT16_MIN : INT8_MIN;
    for (uint32_t index = 0; index < row->kernel.depth; index++) {
        uint32_t distance = row->top - element(row->values, index, wide);
        uint32_t own = scale(distance, terms->distance_multiplier, terms->distance_shift);
        int32_t level = terms->zero_point - rounding_shift(common + own, LNPU_LEVEL_BITS - (8 << wide));
        store(row->results, index, wide, distance > terms->radius || level < lowest ? lowest : level);
    }
}

/* The sum of squares is scaled by a power of 4 to lie from 1/4 to 1. Newton's steps in Q3.28 then approach
 * its inverse root from below. */
SMALL void normalise(const struct row *row)
{
    const int32_t zero = *(const int32_t *)row->tables;
    uint32_t total = 0, root = 1u << 28;
    for (uint32_t index = 0; index < row->kernel.depth; index++) {
        int32_t value = element(row->values, index, false) - zero;
        total += value * value;
    }
    const uint32_t pairs = bit_length(total) / 2;
    const uint32_t half = pairs > 13 ? rounding_shift(total, 2 * pairs - 26) : total << (26 - 2 * pairs);
    for (int step = 0; step < 5 && total; step++) {
        uint32_t cube = high_multiply(high_multiply(root, root), root) << 6;
        root = (high_multiply(root, 3u << 27) - high_multiply(half, cube)) << 3;
    }
    const uint32_t factor = high_multiply(root, 1518500250), lift = pairs < 10 ? 1u << (10 - pairs) : 1;
    for (uint32_t index = 0; index < row->kernel.depth; index++) {
        int32_t value = element(row->values, index, false) - zero;
        int32_t level = high_multiply_signed(value * (int32_t)lift, factor);
        if (pairs > 10)
            level = (((level - (level < 0)) >> (pairs - 11)) + 1) >> 1;
        store(row->results, index, false, level > INT8_MAX ? INT8_MAX : level < INT8_MIN ? INT8_MIN : level);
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
    if (kind == LNPU_STEP_L2_NORMALIZATION)
        return in == 1 && out == 1 && table_bytes >= 4 ? kernel->depth : 0;
    const bool tables_fit = table_bytes / 4 >= (in == 1 ? kernel->entries : LNPU_CURVE_POINTS);
    const bool known = kind == LNPU_STEP_SOFTMAX ? out == in || out == 2
                                                 : out == in && kind == LNPU_STEP_LOG_SOFTMAX;
    return known && tables_fit ? kernel->depth << (out - 1) : 0;
}

int lnpu_run_kernel(uint32_t kind, const void *parameters, uint32_t parameter_bytes, const void *source,
                    uint32_t source_bytes, void *destination, uint32_t destination_bytes)
{
    const struct lnpu_kernel *header = parameters;
    const bool is_log = kind == LNPU_STEP_LOG_SOFTMAX;
    const uint32_t fixed_bytes = sizeof *header + (is_log ? sizeof(struct lnpu_logarithm) : 0);
    if (parameter_bytes < fixed_bytes)
        return -1;
    struct row row = {*header, (const uint8_t *)parameters + fixed_bytes, source, destination, 0};
    const bool wide = row.kernel.input_bytes == 2;
    const uint32_t in = row.kernel.depth << wide;
    const uint32_t out = result_bytes(kind, &row.kernel, parameter_bytes - fixed_bytes);
    const uint32_t size = source_bytes;
    uint32_t rows = 0;
    for (; out && source_bytes >= in && destination_bytes >= out; rows++) {
        source_bytes -= in;
        destination_bytes -= out;
    }
    if (!rows || source_bytes || destination_bytes)
        return -1;

    uint32_t copy[SHORT_WORDS];
    if (size <= sizeof copy) {
        for (uint32_t word = 0; 4 * word < size; word++)
            copy[word] = ((const volatile uint32_t *)source)[word];
        row.values = copy;
    }
    for (; rows; rows--) {
        const uint32_t position = find_top(&row);
        if (kind == LNPU_STEP_ARG_MAX) {
            ((uint32_t *)row.results)[out / 4 - 1] = 0;
            ((uint32_t *)row.results)[0] = position;
        } else if (kind == LNPU_STEP_L2_NORMALIZATION) {
            normalise(&row);
        } else {
            const uint32_t total = wide ? sum_int16(&row) : sum_int8(&row);
            if (is_log)
                log_softmax(&row, total, (const void *)(header + 1));
            else if (wide)
                softmax_int16(&row, total);
            else
                softmax_int8(&row, total);
        }
        row.values = (const uint8_t *)row.values + in;
        row.results = (uint8_t *)row.results + out;
    }
    return 0;
}
