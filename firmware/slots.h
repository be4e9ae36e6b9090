/* The job server's record of which images lie where in DRAM. New ones push out the oldest. */
#ifndef LNPU_SLOTS_H
#define LNPU_SLOTS_H

#include "litenpu.h"

/* A span of DRAM: an image, its work buffer, the input of each entry, the reply and the output of each entry,
 * and the rest for its trace. */
struct slot {
    uint32_t crc;
    uint32_t image_bytes;
    uint32_t last_entry;
    uint8_t *start, *end; /* NULL while the slot is free */
    struct lnpu_model model;
};

struct slot *slot_find(uint32_t crc);

/* Returns NULL if the DRAM is too small. */
struct slot *slot_reserve(uint32_t crc, uint32_t image_bytes, uint32_t other_bytes, uint32_t last_entry);

/* Checks the image that was written to the slot, and that its regions fit. */
int slot_open(struct slot *slot);

/* Where one of an open slot's regions lies for that entry, and its size in whole DMA words. */
uint8_t *slot_region(const struct slot *slot, uint32_t region, uint32_t entry, uint32_t *bytes);

#endif
