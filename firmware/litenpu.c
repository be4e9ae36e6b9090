#include "litenpu.h"

#include <stddef.h>
#include <string.h>

#include "core.h"
#include "kernels.h"

/* An era lasts while only images of one group run. So long, what their SETUP steps loaded stays on chip. */
static uint32_t era, era_group;

/* The run that is under way. */
static struct {
    struct lnpu_model *volatile model;  /* or NULL */
    struct lnpu_model *volatile polled; /* the same, if lnpu_poll takes it on */
    volatile bool interrupts;           /* lnpu_isr takes it on */
    lnpu_callback *done;
    const void *input;
    void *output;
    struct lnpu_debug debug;
    const struct lnpu_step *step, *end;
    const struct lnpu_step *cut; /* the step of which only a part runs, or NULL */
    uint32_t started, traced;
} run;

static const struct lnpu_debug whole_run = {.last_step = LNPU_ALL_STEPS};

static const struct lnpu_step *steps_of(const struct lnpu_model *model)
{
    return (const void *)(model->image + model->header.steps);
}

/* Notes why the core stopped, and resets it. */
static void recover(struct lnpu_model *model)
{
    model->fault = core_fault(npu_status_read());
    model->command = npu_fault_command_read();
    era++;
    core_reset();
}

/* A reset lasts until the DRAM has answered what was asked, and meanwhile the core would ignore a start. */
static int check_idle(struct lnpu_model *model)
{
    if (run.model)
        return LNPU_BUSY;
    if (!(npu_status_read() & CORE_BUSY))
        return LNPU_OK;
    model->fault = LNPU_FAULT_WATCHDOG;
    model->step = model->command = 0;
    return LNPU_CORE_FAULT;
}

int lnpu_crc(struct lnpu_model *model, const void *data, uint32_t bytes, uint32_t *crc)
{
    *crc = 0;
    int status = check_idle(model);
    if (status == LNPU_OK)
        status = core_check_buffer(data, bytes);
    if (status != LNPU_OK || bytes == 0)
        return status;

    core_flush_buffer(model->work, LNPU_DRIVER_BYTES); /* the state may share its last line */
    *(struct lnpu_load *)model->work = (struct lnpu_load){
        .opcode = LNPU_OPCODE_LOAD,
        .target = LNPU_TARGET_NONE,
        .checked = 1,
        .region = LNPU_REGION_INPUT,
        .length = lnpu_aligned(bytes),
        .rows = 1,
    };
    if (!core_flush_buffer(data, bytes))
        core_flush_buffer(model->work, LNPU_DRIVER_BYTES);
    core_set_region(image, model->work, LNPU_DRIVER_BYTES);
    core_set_region(input, data, bytes);
    core_start(0, sizeof(struct lnpu_load));
    status = core_wait(CORE_RUN_POLLS);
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
    if (run.model)
        return LNPU_BUSY;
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
    if (run.model == model)
        return LNPU_BUSY;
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

/* Apart, so that steps of the core need not save its registers. */
__attribute__((noinline)) static int run_kernel(const struct lnpu_model *model, const struct lnpu_step *step)
{
    const uint8_t *const regions[] = {
        [LNPU_REGION_IMAGE] = model->image,
        [LNPU_REGION_SCRATCH] = model->work + LNPU_DRIVER_BYTES,
        [LNPU_REGION_INPUT] = run.input,
        [LNPU_REGION_OUTPUT] = run.output,
    };
    const uint8_t *source = regions[step->source_region] + step->source;
    uint8_t *destination = (uint8_t *)regions[step->destination_region] + step->destination;
    if (!core_flush_buffer(source, step->source_bytes))
        core_flush_buffer(destination, step->destination_bytes);
    int refused = lnpu_run_kernel(step->kind, model->image + step->offset, step->size, source, step->source_bytes,
                                  destination, step->destination_bytes);
    core_flush_buffer(destination, step->destination_bytes);
    return refused ? LNPU_KERNEL_FAILED : LNPU_OK;
}

/* Flushes the buffers that the core writes. */
CORE_INLINE void flush_results(const struct lnpu_model *model)
{
    if (!core_flush_buffer(model->work + LNPU_DRIVER_BYTES, model->header.scratch_bytes) &&
        !core_flush_buffer(run.output, model->header.output_bytes) && run.debug.trace_bytes)
        core_flush_buffer(run.debug.trace, run.debug.trace_bytes);
}

/* Takes the steps from `step` on. Gives LNPU_BUSY once it has started a program. */
CORE_INLINE int take_steps(struct lnpu_model *model, const struct lnpu_step *step)
{
    int status = LNPU_OK;
    for (const struct lnpu_step *end = run.end; step != end; step++) {
        uint32_t kind = step->kind;
        if (kind > LNPU_STEP_CORE) {
            if ((status = run_kernel(model, step)) != LNPU_OK)
                break;
            continue;
        }
        uint32_t bytes = step == run.cut ? run.debug.program_bytes : step->size;
        if (run.debug.trace_bytes) {
            if (!lnpu_within(run.traced, bytes, run.debug.trace_bytes)) {
                status = LNPU_TOO_SMALL;
                break;
            }
            core_set_region(trace, (uint8_t *)run.debug.trace + run.traced, bytes);
            run.traced += bytes;
        }
        if ((kind == LNPU_STEP_CORE || !model->warm) && bytes) {
            core_start(step->offset, bytes);
            status = LNPU_BUSY;
            break;
        }
    }
    if (status != LNPU_OK)
        run.step = step;
    return status;
}

static void conclude(struct lnpu_model *model, int status)
{
    bool whole = status == LNPU_OK && !run.cut;
    model->state_lost = model->header.state_bytes && !whole;
    if (whole)
        model->era = era;
    else
        era++;
    run.model = run.polled = NULL;

    if (status != LNPU_OK) {
        model->step = run.step - steps_of(model);
        recover(model);
        /* Damage to a program looks like any fault. */
        bool explained = model->fault == LNPU_FAULT_WATCHDOG || status == LNPU_CANCELLED;
        if (!explained && check_whole_image(model) == LNPU_CORRUPT_IMAGE)
            status = LNPU_CORRUPT_IMAGE;
    }
    model->status = status;
}

CORE_INLINE void finish(struct lnpu_model *model, int status)
{
    flush_results(model);
    model->cycles = npu_timer_read() - run.started;
    conclude(model, status);
}

/* Waits for the program under way, for so many polls. What a whole one fetched is checked against its step. */
CORE_INLINE int await_program(const struct lnpu_step *step, uint32_t polls)
{
    bool whole = step != run.cut || run.debug.program_bytes == step->size;
    uint32_t command_crc = step->command_crc, data_crc = step->data_crc;
    core_fence(); /* those loads cost nothing while the core is busy */
    int status = core_wait(polls);
    if (status != LNPU_OK || !whole)
        return status;
    return npu_command_crc_read() == command_crc && npu_data_crc_read() == data_crc ? LNPU_OK : LNPU_CORRUPT_IMAGE;
}

/* Takes the run on, unless the core is still busy after so many polls. Gives whether it did. */
static bool resume(struct lnpu_model *model, uint32_t polls)
{
    const struct lnpu_step *step = run.step, *end = run.end;
    int status = await_program(step, polls);
    if (status == LNPU_TIMEOUT)
        return false;
    if (status == LNPU_OK && ++step != end)
        status = take_steps(model, step);
    if (status != LNPU_BUSY)
        finish(model, status);
    return true;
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
    int status = check_idle(model);
    if (status != LNPU_OK)
        return status;
    if (model->state_lost)
        return LNPU_STATE_LOST;
    status = core_check_buffer(input, model->header.input_bytes);
    if (status == LNPU_OK)
        status = core_check_buffer(output, model->header.output_bytes);
    if (status == LNPU_OK)
        status = check_debug(model, debug);
    if (status == LNPU_OK && debug->last_step != LNPU_ALL_STEPS)
        status = check_whole_image(model); /* a part of a program has no CRC of its own */
    return status;
}

/* Gives LNPU_OK if the run has begun. It may even be over. */
static int begin(struct lnpu_model *model, const void *input, void *output, const struct lnpu_debug *debug)
{
    int status = check_run(model, input, output, debug);
    if (status != LNPU_OK)
        return status;

    const struct lnpu_header *header = &model->header;
    uint32_t group = header->group ? header->group : header->crc;
    era += group != era_group;
    era_group = group;
    model->warm = model->era == era;
    model->status = LNPU_BUSY;
    run.model = model;
    run.input = input;
    run.output = output;
    run.debug = *debug;
    run.traced = 0;
    const struct lnpu_step *first = steps_of(model);
    run.cut = debug->last_step == LNPU_ALL_STEPS ? NULL : first + debug->last_step;
    run.end = run.cut ? run.cut + 1 : first + header->step_count;
    if (model->warm && !debug->trace_bytes && first != run.end && first->kind == LNPU_STEP_SETUP)
        first++;

    run.started = npu_timer_read();
    core_set_region(image, model->image, header->size);
    core_set_region(scratch, model->work + LNPU_DRIVER_BYTES, header->scratch_bytes);
    core_set_region(input, input, header->input_bytes);
    core_set_region(output, output, header->output_bytes);
    npu_trace_size_write(0);
    if (!core_flush_buffer(input, header->input_bytes))
        flush_results(model);
    status = take_steps(model, first);
    if (status != LNPU_BUSY)
        finish(model, status);
    return LNPU_OK;
}

int lnpu_run_debug(struct lnpu_model *model, const void *input, void *output, const struct lnpu_debug *debug)
{
    int status = begin(model, input, output, debug);
    if (status != LNPU_OK)
        return status;
    while (run.model)
        if (!resume(model, CORE_RUN_POLLS))
            finish(model, LNPU_TIMEOUT);
    return model->status;
}

int lnpu_run(struct lnpu_model *model, const void *input, void *output)
{
    return lnpu_run_debug(model, input, output, &whole_run);
}

/* For a run beside which the CPU works on. A line that the CPU wrote back would undo what the core wrote. */
static int begin_beside(struct lnpu_model *model, const void *input, void *output)
{
#ifdef CONFIG_L2_SIZE
    if (model->image && ((uintptr_t)model->work | (uintptr_t)output) % LNPU_LINE_BYTES)
        return LNPU_MISALIGNED;
#endif
    return begin(model, input, output, &whole_run);
}

int lnpu_start(struct lnpu_model *model, const void *input, void *output)
{
    int status = begin_beside(model, input, output);
    if (status == LNPU_OK)
        run.polled = run.model;
    return status;
}

int lnpu_poll(struct lnpu_model *model)
{
    if (!model->image)
        return LNPU_NOT_LOADED;
    if (run.polled == model)
        resume(model, 1);
    int status = model->status;
    core_fence(); /* the caller may now read what an interrupt wrote */
    return status;
}

int lnpu_start_irq(struct lnpu_model *model, const void *input, void *output, lnpu_callback *done)
{
    if (run.model)
        return LNPU_BUSY;
    npu_ev_pending_write(CORE_DONE);
    int status = begin_beside(model, input, output);
    if (status == LNPU_OK && run.model) {
        run.done = done;
        core_fence();
        run.interrupts = true;
        npu_ev_enable_write(CORE_DONE); /* the event stays pending, if the program has ended already */
    } else if (status == LNPU_OK && done) {
        done(model, model->status);
    }
    return status;
}

void lnpu_isr(void)
{
    if (!run.interrupts) {
        npu_ev_enable_write(0);
        return;
    }
    struct lnpu_model *model = run.model;
    npu_ev_pending_write(CORE_DONE);
    resume(model, 1);
    if (run.model)
        return;
    run.interrupts = false;
    npu_ev_enable_write(0);
    if (run.done)
        run.done(model, model->status);
}

void lnpu_cancel(void)
{
    run.interrupts = false;
    core_fence();
    npu_ev_enable_write(0);
    if (run.model)
        finish(run.model, LNPU_CANCELLED);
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
