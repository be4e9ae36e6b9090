/* Checks of an image's structure. They touch no hardware, and trust none of the image's bytes. */
#ifndef LNPU_IMAGE_H
#define LNPU_IMAGE_H

#include <stdbool.h>
#include <stdint.h>

#include "litenpu_formats.h"

/* Rounds up to whole DMA words. */
static inline uint32_t lnpu_aligned(uint32_t bytes)
{
    return (bytes + LNPU_WORD_BYTES - 1) & ~(LNPU_WORD_BYTES - 1);
}

/* Whether `size` bytes at `offset` lie within the first `limit`. */
static inline bool lnpu_within(uint32_t offset, uint32_t size, uint32_t limit)
{
    return offset <= limit && size <= limit - offset;
}

static inline bool lnpu_runs_on_core(const struct lnpu_step *step)
{
    return step->kind == LNPU_STEP_SETUP || step->kind == LNPU_STEP_CORE;
}

/* After LNPU_OK, the steps, the ports, the state and all that they point to lie within the image or their
 * region. The image is aligned to a DMA word. */
int lnpu_check_image(const void *image, uint32_t bytes, uint32_t fingerprint);

#endif
