#include "slots.h"

#include <stddef.h>

#include <generated/mem.h>

#include "image.h"

#define SLOTS 16

static struct slot slots[SLOTS];
static uint32_t next_slot, next_offset;

static uint32_t whole_lines(uint32_t bytes)
{
    return (bytes + LNPU_LINE_BYTES - 1) & ~(LNPU_LINE_BYTES - 1);
}

struct slot *slot_find(uint32_t crc)
{
    for (struct slot *slot = slots; slot != slots + SLOTS; slot++)
        if (slot->start && slot->crc == crc)
            return slot;
    return NULL;
}

struct slot *slot_reserve(uint32_t crc, uint32_t image_bytes, uint32_t other_bytes)
{
    uint32_t bytes = whole_lines(image_bytes) + LNPU_DRIVER_BYTES + whole_lines(other_bytes);
    if (!lnpu_within(image_bytes, other_bytes, MAIN_RAM_SIZE) || bytes > MAIN_RAM_SIZE)
        return NULL;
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
    uint8_t *work = slot->start + whole_lines(slot->image_bytes);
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
    uint8_t *input = scratch + whole_lines(header->scratch_bytes);
    uint8_t *output = input + whole_lines(header->input_bytes);
    uint8_t *trace = output + whole_lines(header->output_bytes);
    uint8_t *const starts[] = {slot->start, scratch, input, output, trace};
    const uint32_t sizes[] = {
        header->size, header->scratch_bytes, header->input_bytes, header->output_bytes, slot->end - trace,
    };
    *bytes = lnpu_aligned(sizes[region]);
    return starts[region];
}
