/* Operators that run on the CPU, from tables that the compiler made. */
#ifndef LNPU_KERNELS_H
#define LNPU_KERNELS_H

#include <stdint.h>

/* Runs the kernel of step kind `kind`. The three buffers are aligned to 4 bytes and do not overlap, and the
 * source can be read up to the end of its last word.
 * Returns 0, or -1 with nothing written if the kind is unknown or the sizes do not agree. */
int lnpu_run_kernel(uint32_t kind, const void *parameters, uint32_t parameter_bytes, const void *source,
                    uint32_t source_bytes, void *destination, uint32_t destination_bytes);

#endif
