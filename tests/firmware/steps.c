/* Steps a model that keeps state, resets it, and loses its state. Prints each status and output. */
#include <stdio.h>
#include <string.h>

#include <liblitedram/sdram.h>

#include "litenpu.h"
#include "model.h"

#define IN_DRAM __attribute__((section(".dram"), aligned(8)))

static uint8_t image[sizeof model_image] IN_DRAM;
static uint8_t work[2][MODEL_WORK_BYTES] IN_DRAM;
static int8_t input[MODEL_INPUT_BYTES] IN_DRAM;
static int8_t output[MODEL_OUTPUT_BYTES] IN_DRAM;
static struct lnpu_model models[2];

static void step(int which, int value)
{
    memset(input, value, sizeof input);
    printf("model %d given %d status %d:", which, value, lnpu_run(&models[which], input, output));
    for (const struct lnpu_port *port = lnpu_output(models, 0); port <= lnpu_output(models, 1); port++)
        for (uint32_t i = 0; i < port->size; i++)
            printf(" %d", output[port->offset + i]);
    printf("\n");
}

static void reset(int which)
{
    printf("model %d reset %d\n", which, lnpu_reset(&models[which]));
}

int main(void)
{
    sdram_init();
    memcpy(image, model_image, sizeof image);
    for (int which = 0; which < 2; which++)
        lnpu_open(&models[which], image, sizeof image, work[which], sizeof work[which]);
    for (int value = 0; value < 7; value++)
        step(value % 3 == 2, 17 * value);
    reset(0);
    step(0, 5);
    step(1, 6);

    const struct lnpu_debug stopping = {.last_step = 0};
    lnpu_run_debug(&models[1], input, output, &stopping);
    step(1, 7);
    reset(1);
    step(1, 8);
    step(0, 9);
    printf("finished\n");
    return 0;
}
