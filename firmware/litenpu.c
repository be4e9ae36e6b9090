#include "litenpu.h"

#include <stddef.h>
#include <string.h>

#include "core.h"
#include "kernels.h"

/* The model whose SETUP steps the on-chip memory holds, or NULL. */
static const struct lnpu_model *resident;

static const struct lnpu_step *steps_of(const struct lnpu_model *model)
{
    return (const void *)(model->image + model->header.steps);
}

/* Notes why the core stopped, and resets it. */
static void recover(struct lnpu_model *model)
{
    model->fault = core_fault(npu_status_read());
    model->command = npu_fault_command_read();
    resident = NULL;
    core_reset();
}

int lnpu_crc(struct lnpu_model *model, const void *data, uint32_t bytes, uint32_t *crc)
{
    *crc = 0;
    int status = core_check_buffer(data, bytes);
    if (status != LNPU_OK || bytes == 0)
        return status;

    *(struct lnpu_load *)model->work = (struct lnpu_load){
        .opcode = LNPU_OPCODE_LOAD,
        .target = LNPU_TARGET_NONE,
        .checked = 1,
        .region = LNPU_REGION_INPUT,
        .length = lnpu_aligned(bytes),
        .rows = 1,
    };
    core_set_region(image, model->work, LNPU_DRIVER_BYTES);
    core_set_region(input, data, bytes);
    status = core_run(0, sizeof(struct lnpu_load));
    *crc = npu_data_crc_read();
    if (status != LNPU_OK)
        recover(model);
    return status;
}

static int check_whole_image(struct lnpu_model *model)
{
    const uint32_t start = offsetof(struct lnpu_header, fingerprint);
    uint32_t crc;
    int status = lnpu_crc(model, model->image + start, model->header.size - start, &crc);
    return status == LNPU_OK && crc != model->header.crc ? LNPU_CORRUPT_IMAGE : status;
}

/* Sums the CRCs of what the core never fetches: the steps and the kernels' parameters. */
static int crc_of_cpu_parts(struct lnpu_model *model, uint32_t *sum)
{
    const struct lnpu_step *step = steps_of(model), *end = step + model->header.step_count;
    int status = lnpu_crc(model, step, (uintptr_t)end - (uintptr_t)step, sum);
    for (; step != end && status == LNPU_OK; step++) {
        if (lnpu_runs_on_core(step))
            continue;
        if (step->offset % LNPU_WORD_BYTES || !lnpu_within(step->offset, step->size, model->header.size))
            return LNPU_CORRUPT_IMAGE;
        uint32_t crc;
        status = lnpu_crc(model, model->image + step->offset, step->size, &crc);
        *sum += crc;
    }
    return status;
}

int lnpu_open(struct lnpu_model *model, const void *image, uint32_t image_bytes, void *work,
              uint32_t work_bytes)
{
    model->image = NULL;
    recover(model);
    core_flush_caches();

    int status = core_check_buffer(image, image_bytes);
    if (status == LNPU_OK)
        status = core_check_buffer(work, work_bytes);
    if (status == LNPU_OK)
        status = lnpu_check_image(image, image_bytes, NPU_FINGERPRINT);
    if (status != LNPU_OK)
        return status;

    *model = (struct lnpu_model){.header = *(const struct lnpu_header *)image, .image = image, .work = work};
    bool fits = work_bytes >= LNPU_DRIVER_BYTES + lnpu_aligned(model->header.scratch_bytes);
    status = fits ? check_whole_image(model) : LNPU_TOO_SMALL;
    if (status == LNPU_OK)
        status = crc_of_cpu_parts(model, &model->cpu_crc);
    if (status != LNPU_OK)
        model->image = NULL;
    else
        lnpu_reset(model);
    return status;
}

int lnpu_reset(struct lnpu_model *model)
{
    if (!model->image)
        return LNPU_NOT_LOADED;
    const struct lnpu_header *header = &model->header;
    memcpy(model->work + LNPU_DRIVER_BYTES, model->image + header->initial_state, header->state_bytes);
    model->state_lost = false;
    return LNPU_OK;
}

int lnpu_verify(struct lnpu_model *model)
{
    if (!model->image)
        return LNPU_NOT_LOADED;
    uint32_t crc;
    int status = crc_of_cpu_parts(model, &crc);
    return status == LNPU_OK && crc != model->cpu_crc ? LNPU_CORRUPT_IMAGE : status;
}

static int run_kernel(const struct lnpu_model *model, const struct lnpu_step *step, const void *input,
                      void *output)
{
    uint8_t *scratch = model->work + LNPU_DRIVER_BYTES;
    const uint8_t *const regions[] = {
        [LNPU_REGION_IMAGE] = model->image,
        [LNPU_REGION_SCRATCH] = scratch,
        [LNPU_REGION_INPUT] = input,
        [LNPU_REGION_OUTPUT] = output,
    };
    uint8_t *destination = step->destination_region == LNPU_REGION_OUTPUT ? output : scratch;
    int refused = lnpu_run_kernel(step->kind, model->image + step->offset, step->size,
                                  regions[step->source_region] + step->source, step->source_bytes,
                                  destination + step->destination, step->destination_bytes);
    return refused ? LNPU_KERNEL_FAILED : LNPU_OK;
}

/* Runs the first `bytes` of a step's program. What a whole program fetched is checked against the step. */
static int run_program(const struct lnpu_step *step, uint32_t bytes)
{
    if (bytes == 0)
        return LNPU_OK;
    int status = core_run(step->offset, bytes);
    if (status != LNPU_OK || bytes != step->size)
        return status;
    bool intact = npu_command_crc_read() == step->command_crc && npu_data_crc_read() == step->data_crc;
    return intact ? LNPU_OK : LNPU_CORRUPT_IMAGE;
}

static int run_steps(struct lnpu_model *model, const void *input, void *output, const struct lnpu_debug *debug)
{
    const struct lnpu_header *header = &model->header;
    core_set_region(image, model->image, header->size);
    core_set_region(scratch, model->work + LNPU_DRIVER_BYTES, header->scratch_bytes);
    core_set_region(input, input, header->input_bytes);
    core_set_region(output, output, header->output_bytes);
    npu_trace_size_write(0);

    uint32_t traced = 0;
    const struct lnpu_step *step = steps_of(model);
    for (uint32_t i = 0; i < header->step_count && i <= debug->last_step; i++, step++) {
        uint32_t kind = step->kind;
        int status = LNPU_OK;
        if (kind > LNPU_STEP_CORE) {
            status = run_kernel(model, step, input, output);
        } else {
            uint32_t bytes = i == debug->last_step ? debug->program_bytes : step->size;
            if (debug->trace_bytes) {
                if (!lnpu_within(traced, bytes, debug->trace_bytes))
                    return LNPU_TOO_SMALL;
                core_set_region(trace, (uint8_t *)debug->trace + traced, bytes);
                traced += bytes;
            }
            if (kind == LNPU_STEP_CORE || !model->warm)
                status = run_program(step, bytes);
        }
        if (status != LNPU_OK) {
            model->step = i;
            return status;
        }
    }
    core_flush_caches();
    return LNPU_OK;
}

static int check_debug(const struct lnpu_model *model, const struct lnpu_debug *debug)
{
    if (debug->last_step != LNPU_ALL_STEPS) {
        if (debug->last_step >= model->header.step_count)
            return LNPU_OUT_OF_RANGE;
        const struct lnpu_step *last = &steps_of(model)[debug->last_step];
        bool whole_words = debug->program_bytes % LNPU_WORD_BYTES == 0;
        if (lnpu_runs_on_core(last) && (debug->program_bytes > last->size || !whole_words))
            return LNPU_OUT_OF_RANGE;
    }
    return debug->trace_bytes ? core_check_buffer(debug->trace, debug->trace_bytes) : LNPU_OK;
}

static int check_run(struct lnpu_model *model, const void *input, void *output, const struct lnpu_debug *debug)
{
    if (!model->image)
        return LNPU_NOT_LOADED;
    if (model->state_lost)
        return LNPU_STATE_LOST;
    int status = core_check_buffer(input, model->header.input_bytes);
    if (status == LNPU_OK)
        status = core_check_buffer(output, model->header.output_bytes);
    if (status == LNPU_OK)
        status = check_debug(model, debug);
    if (status == LNPU_OK && debug->last_step != LNPU_ALL_STEPS)
        status = check_whole_image(model); /* a part of a program has no CRC of its own */
    return status;
}

int lnpu_run_debug(struct lnpu_model *model, const void *input, void *output, const struct lnpu_debug *debug)
{
    int status = check_run(model, input, output, debug);
    if (status != LNPU_OK)
        return status;

    uint32_t start = npu_timer_read();
    model->warm = resident == model;
    status = run_steps(model, input, output, debug);
    model->cycles = npu_timer_read() - start;

    resident = debug->last_step == LNPU_ALL_STEPS ? model : NULL;
    model->state_lost = model->header.state_bytes && (status != LNPU_OK || !resident);
    if (status == LNPU_OK)
        return status;
    recover(model);
    if (model->fault == LNPU_FAULT_WATCHDOG)
        return status;
    /* Damage to a program looks like any fault. */
    return check_whole_image(model) == LNPU_CORRUPT_IMAGE ? LNPU_CORRUPT_IMAGE : status;
}

int lnpu_run(struct lnpu_model *model, const void *input, void *output)
{
    const struct lnpu_debug whole = {.last_step = LNPU_ALL_STEPS};
    return lnpu_run_debug(model, input, output, &whole);
}

static const struct lnpu_port *ports_of(const struct lnpu_model *model)
{
    return (const void *)(model->image + model->header.ports);
}

const struct lnpu_port *lnpu_input(const struct lnpu_model *model, uint32_t index)
{
    return index < model->header.input_count ? &ports_of(model)[index] : NULL;
}

const struct lnpu_port *lnpu_output(const struct lnpu_model *model, uint32_t index)
{
    return index < model->header.output_count ? &ports_of(model)[model->header.input_count + index] : NULL;
}
