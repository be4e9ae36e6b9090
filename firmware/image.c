#include "image.h"

#define REGION_LIMIT (1u << LNPU_ADDRESS_BITS)

static bool table_fits(const struct lnpu_header *header, uint32_t offset, uint32_t count, uint32_t entry_bytes)
{
    return offset % LNPU_WORD_BYTES == 0 && offset <= header->size &&
           count <= (header->size - offset) / entry_bytes;
}

static bool buffer_fits(const struct lnpu_header *header, uint32_t region, uint32_t offset, uint32_t size)
{
    const uint32_t limits[] = {
        [LNPU_REGION_IMAGE] = header->size,
        [LNPU_REGION_SCRATCH] = header->scratch_bytes,
        [LNPU_REGION_INPUT] = header->input_bytes,
        [LNPU_REGION_OUTPUT] = header->output_bytes,
    };
    return region <= LNPU_REGION_OUTPUT && offset % sizeof(uint32_t) == 0 &&
           lnpu_within(offset, size, limits[region]);
}

static bool step_fits(const struct lnpu_header *header, const struct lnpu_step *step)
{
    if (step->offset % LNPU_WORD_BYTES || !lnpu_within(step->offset, step->size, header->size))
        return false;
    if (lnpu_runs_on_core(step))
        return step->size % LNPU_WORD_BYTES == 0;
    bool writable =
        step->destination_region == LNPU_REGION_SCRATCH || step->destination_region == LNPU_REGION_OUTPUT;
    return writable && buffer_fits(header, step->source_region, step->source, step->source_bytes) &&
           buffer_fits(header, step->destination_region, step->destination, step->destination_bytes);
}

static bool header_fits(const struct lnpu_header *header, uint32_t bytes)
{
    uint32_t ports = header->input_count + header->output_count;
    return header->size >= sizeof *header && header->size <= bytes && header->size % LNPU_WORD_BYTES == 0 &&
           (header->size | header->scratch_bytes | header->input_bytes | header->output_bytes) < REGION_LIMIT &&
           header->state_bytes <= header->scratch_bytes &&
           lnpu_within(header->initial_state, header->state_bytes, header->size) &&
           table_fits(header, header->steps, header->step_count, sizeof(struct lnpu_step)) &&
           ports >= header->input_count && table_fits(header, header->ports, ports, sizeof(struct lnpu_port));
}

int lnpu_check_image(const void *image, uint32_t bytes, uint32_t fingerprint)
{
    const struct lnpu_header *header = image;
    if (bytes < sizeof *header || header->magic != LNPU_IMAGE_MAGIC)
        return LNPU_BAD_IMAGE;
    if (header->version != LNPU_IMAGE_VERSION)
        return LNPU_WRONG_VERSION;
    if (header->fingerprint != fingerprint)
        return LNPU_WRONG_CONFIG;
    if (!header_fits(header, bytes))
        return LNPU_BAD_IMAGE;

    const struct lnpu_step *steps = (const void *)((const uint8_t *)image + header->steps);
    for (uint32_t i = 0; i < header->step_count; i++)
        if (!step_fits(header, &steps[i]))
            return LNPU_BAD_IMAGE;

    const struct lnpu_port *ports = (const void *)((const uint8_t *)image + header->ports);
    for (uint32_t i = 0; i < header->input_count + header->output_count; i++) {
        uint32_t limit = i < header->input_count ? header->input_bytes : header->output_bytes;
        if (!lnpu_within(ports[i].offset, ports[i].size, limit))
            return LNPU_BAD_IMAGE;
    }
    return LNPU_OK;
}
