#include "slots.h"

#include <stddef.h>

#include <generated/mem.h>

#include "image.h"

#define SLOTS 16

static struct slot slots[SLOTS];
static uint32_t next_slot, next_offset;

struct slot *slot_find(uint32_t crc)
{
    for (struct slot *slot = slots; slot != slots + SLOTS; slot++)
        if (slot->start && slot->crc == crc)
            return slot;
    return NULL;
}

struct slot *slot_reserve(uint32_t crc, uint32_t image_bytes, uint32_t other_bytes)
{
    if (!lnpu_within(image_bytes, other_bytes, MAIN_RAM_SIZE - LNPU_DRIVER_BYTES))
        return NULL;
    uint32_t bytes = lnpu_aligned(image_bytes + LNPU_DRIVER_BYTES + other_bytes);
    if (!lnpu_within(next_offset, bytes, MAIN_RAM_SIZE))
        next_offset = 0;
    uint8_t *start = (uint8_t *)MAIN_RAM_BASE + next_offset, *end = start + bytes;
    next_offset += bytes;

    for (struct slot *slot = slots; slot != slots + SLOTS; slot++)
        if (slot->crc == crc || (slot->start < end && start < slot->end))
            slot->start = slot->end = NULL;
    struct slot *slot = &slots[next_slot++ % SLOTS];
    *slot = (struct slot){.crc = crc, .image_bytes = image_bytes, .start = start, .end = end};
    return slot;
}

int slot_open(struct slot *slot)
{
    struct lnpu_model *model = &slot->model;
    uint8_t *work = slot->start + slot->image_bytes;
    int status = lnpu_open(model, slot->start, slot->image_bytes, work, slot->end - work);
    if (status != LNPU_OK)
        return status;

    uint32_t bytes;
    if (model->header.crc != slot->crc)
        status = LNPU_CORRUPT_IMAGE; /* an older image, whole, that the new one never replaced */
    else if (slot_region(slot, LNPU_REGION_TRACE, &bytes) > slot->end)
        status = LNPU_TOO_SMALL;
    if (status != LNPU_OK)
        model->image = NULL;
    return status;
}

uint8_t *slot_region(const struct slot *slot, uint32_t region, uint32_t *bytes)
{
    const struct lnpu_header *header = &slot->model.header;
    uint8_t *scratch = slot->model.work + LNPU_DRIVER_BYTES;
    uint8_t *input = scratch + lnpu_aligned(header->scratch_bytes);
    uint8_t *output = input + lnpu_aligned(header->input_bytes);
    uint8_t *trace = output + lnpu_aligned(header->output_bytes);
    uint8_t *const bounds[] = {slot->start, scratch, input, output, trace, slot->end};
    *bytes = region == LNPU_REGION_IMAGE ? header->size : (uint32_t)(bounds[region + 1] - bounds[region]);
    return bounds[region];
}
