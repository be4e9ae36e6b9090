/* Runs a model with no host. model.h comes from `litenpu compile MODEL -o model.h`. */
#include <stdio.h>
#include <string.h>

#include <liblitedram/sdram.h>

#include "litenpu.h"
#include "model.h"

/* The core's DMA reaches only the DRAM. */
#define IN_DRAM __attribute__((section(".dram"), aligned(LNPU_LINE_BYTES)))

static uint8_t image[sizeof model_image] IN_DRAM;
static uint8_t work[MODEL_WORK_BYTES] IN_DRAM;
static int8_t input[MODEL_INPUT_BYTES] IN_DRAM;
static int8_t output[MODEL_OUTPUT_BYTES] IN_DRAM;

static struct lnpu_model model;

/* Stands for a sensor. */
static void capture(uint32_t frame)
{
    for (uint32_t i = 0; i < sizeof input; i++)
        input[i] = (frame + 3) * i;
}

static int infer(uint32_t frame)
{
    capture(frame);
    int status = lnpu_run(&model, input, output);
    if (status != LNPU_OK)
        return status;

    const struct lnpu_port *scores = lnpu_output(&model, 0);
    printf("frame %u, %u cycles, %s:", (unsigned)frame, (unsigned)model.cycles, model.warm ? "warm" : "cold");
    for (uint32_t i = 0; i < scores->size; i++)
        printf(" %d", output[scores->offset + i]);
    printf("\n");
    return LNPU_OK;
}

int main(void)
{
    int status = sdram_init() ? LNPU_OK : LNPU_DRAM_FAILED;
    if (status == LNPU_OK) {
        memcpy(image, model_image, sizeof image);
        status = lnpu_open(&model, image, sizeof image, work, sizeof work);
    }
    for (uint32_t frame = 0; frame < 3 && status == LNPU_OK; frame++)
        status = infer(frame);
    if (status != LNPU_OK)
        printf("%s\n", lnpu_explain(status));
    printf("finished with status %d\n", status);
    return status;
}
