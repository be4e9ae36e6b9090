/* The LiteNPU driver: runs a compiled model on the core and the CPU.
 *
 * Every buffer must lie in DRAM, be aligned to 8 bytes, and reach to a multiple of 8 bytes. Buffers aligned
 * to LNPU_LINE_BYTES are fastest. The driver flushes the CPU's and the SoC's caches around the DMA. The core
 * does one run at a time, during which other calls give LNPU_BUSY. Only lnpu_isr may interrupt another call.
 * Functions return LNPU_OK or another status of litenpu_formats.h, which lnpu_explain(status) puts in words. */
#ifndef LITENPU_H
#define LITENPU_H

#include <stdbool.h>
#include <stdint.h>

#include "litenpu_formats.h"

/* The driver's share of the work buffer. The image's scratch region follows it. */
#define LNPU_DRIVER_BYTES LNPU_LINE_BYTES
_Static_assert(sizeof(struct lnpu_load) <= LNPU_DRIVER_BYTES, "the driver keeps one command there");

/* The size of a buffer that has its cache lines to itself. */
#define LNPU_WHOLE_LINES(bytes) (((bytes) + LNPU_LINE_BYTES - 1) & ~(LNPU_LINE_BYTES - 1))

struct lnpu_model {
    /* What the last run gave. */
    uint32_t cycles;  /* array cycles from the call until the driver saw the output standing in DRAM */
    bool warm;        /* the weights that stay on chip were there already */
    bool state_lost;  /* it did not finish, and the model keeps state */
    uint32_t step;    /* after a failure: the step */
    uint32_t fault;   /* after LNPU_CORE_FAULT: an LNPU_FAULT_ code */
    uint32_t command; /* after LNPU_CORE_FAULT: the command's index in the step's program */

    /* Set by lnpu_open. */
    struct lnpu_header header;
    const uint8_t *image;
    uint8_t *work;
    uint32_t cpu_crc; /* of the parts of the image that the CPU reads */

    /* The driver's own. */
    volatile int status; /* for lnpu_poll */
    uint32_t era;        /* in which its SETUP steps last ran */
};

typedef void lnpu_callback(struct lnpu_model *model, int status);

/* For stepping through a model and for profiling it. */
struct lnpu_debug {
    uint32_t last_step;     /* or LNPU_ALL_STEPS */
    uint32_t program_bytes; /* how much of the last step's program to run */
    void *trace;            /* counters: each core step takes as many bytes as its program has */
    uint32_t trace_bytes;   /* 0 for none */
};

/* Checks an image, and binds it to a work buffer. Both must stay in place while the model is in use. */
int lnpu_open(struct lnpu_model *model, const void *image, uint32_t image_bytes, void *work,
              uint32_t work_bytes);

/* Makes the next run the model's first step, as after lnpu_open. Its state lies in the work buffer. */
int lnpu_reset(struct lnpu_model *model);

/* Runs one inference. The buffers have header.input_bytes and header.output_bytes. After a failure the core
 * is reset, so that the next call can succeed. A model with state gives LNPU_STATE_LOST from then on, and
 * after a run that stopped early, until lnpu_reset. */
int lnpu_run(struct lnpu_model *model, const void *input, void *output);
int lnpu_run_debug(struct lnpu_model *model, const void *input, void *output, const struct lnpu_debug *debug);

/* Starts an inference, and gives LNPU_OK if it has begun. Until it is over, its buffers are the core's. With an
 * L2 cache, the output and the work buffer must have their lines of LNPU_LINE_BYTES to themselves. */
int lnpu_start(struct lnpu_model *model, const void *input, void *output);

/* Gives LNPU_BUSY, or what lnpu_run would have given for the model's last run. After lnpu_start, it is this call
 * that takes the run from step to step, and that computes the steps of the CPU. */
int lnpu_poll(struct lnpu_model *model);

/* As lnpu_start, but lnpu_isr takes the run from step to step, and at its end calls `done`, which may be NULL and
 * may start the next run. If the core has nothing to do for the model, this function calls `done` itself. */
int lnpu_start_irq(struct lnpu_model *model, const void *input, void *output, lnpu_callback *done);

/* The handler of NPU_INTERRUPT. It does no harm at any other time. */
void lnpu_isr(void);

/* Ends the run that is under way, if any, with LNPU_CANCELLED and without its callback. */
void lnpu_cancel(void);

/* A run checks what the core fetches. This checks the rest of what a run reads from the image, for a SoC in
 * which something else may have written to it since lnpu_open. */
int lnpu_verify(struct lnpu_model *model);

/* Where input or output `index` lies in its buffer and how it is quantised, or NULL past the last one. */
const struct lnpu_port *lnpu_input(const struct lnpu_model *model, uint32_t index);
const struct lnpu_port *lnpu_output(const struct lnpu_model *model, uint32_t index);

/* Has the core compute the CRC-32 of a buffer. */
int lnpu_crc(struct lnpu_model *model, const void *data, uint32_t bytes, uint32_t *crc);

#endif
