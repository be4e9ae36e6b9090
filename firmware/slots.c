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

struct slot *slot_reserve(uint32_t crc, uint32_t image_bytes, uint32_t other_bytes, uint32_t last_entry)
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
    *slot = (struct slot){
        .crc = crc, .image_bytes = image_bytes, .last_entry = last_entry, .start = start, .end = end,
    };
    return slot;
}

static uint32_t output_stride(const struct lnpu_header *header)
{
    _Static_assert(sizeof(struct lnpu_reply) == LNPU_LINE_BYTES, "an output starts on a line");
    return sizeof(struct lnpu_reply) + whole_lines(header->output_bytes);
}

static bool entries_fit(const struct slot *slot)
{
    const struct lnpu_header *header = &slot->model.header;
    uint32_t room = slot->end - slot->model.work, fixed = LNPU_DRIVER_BYTES + whole_lines(header->scratch_bytes);
    uint32_t entry_bytes = whole_lines(header->input_bytes) + output_stride(header);
    return fixed <= room && slot->last_entry < (room - fixed) / entry_bytes;
}

int slot_open(struct slot *slot)
{
    struct lnpu_model *model = &slot->model;
    uint8_t *work = slot->start + whole_lines(slot->image_bytes);
    int status = lnpu_open(model, slot->start, slot->image_bytes, work, slot->end - work);
    if (status != LNPU_OK)
        return status;

    if (model->header.crc != slot->crc)
        status = LNPU_CORRUPT_IMAGE; /* an older image, whole, that the new one never replaced */
    else if (!entries_fit(slot))
        status = LNPU_TOO_SMALL;
    if (status != LNPU_OK)
        model->image = NULL;
    return status;
}

uint8_t *slot_region(const struct slot *slot, uint32_t region, uint32_t entry, uint32_t *bytes)
{
    const struct lnpu_header *header = &slot->model.header;
    uint32_t entries = slot->last_entry + 1, input_stride = whole_lines(header->input_bytes);
    uint8_t *scratch = slot->model.work + LNPU_DRIVER_BYTES;
    uint8_t *inputs = scratch + whole_lines(header->scratch_bytes);
    uint8_t *replies = inputs + entries * input_stride;
    uint8_t *trace = replies + entries * output_stride(header);
    uint8_t *output = replies + entry * output_stride(header) + sizeof(struct lnpu_reply);
    uint8_t *const starts[] = {slot->start, scratch, inputs + entry * input_stride, output, trace};
    const uint32_t sizes[] = {
        header->size, header->scratch_bytes, header->input_bytes, header->output_bytes, slot->end - trace,
    };
    *bytes = lnpu_aligned(sizes[region]);
    return starts[region];
}
