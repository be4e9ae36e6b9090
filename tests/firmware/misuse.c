/* Calls the driver wrongly in each way that it must refuse, then rightly, and prints each status. */
#include <stdio.h>
#include <string.h>

#include <generated/csr.h>
#include <generated/mem.h>
#include <irq.h>
#include <liblitedram/sdram.h>

#include "litenpu.h"
#include "model.h"

#define IN_DRAM __attribute__((section(".dram"), aligned(8)))
#define SHOW(name, call) printf("%s=%d\n", name, (int)(call))

static uint8_t image[sizeof model_image] IN_DRAM;
static uint8_t work[MODEL_WORK_BYTES] IN_DRAM;
static uint8_t input[MODEL_INPUT_BYTES + 8] IN_DRAM;
static uint8_t output[MODEL_OUTPUT_BYTES + 8] IN_DRAM;
static _Alignas(8) uint8_t in_sram[MODEL_INPUT_BYTES];

int main(void)
{
    static struct lnpu_model model;
    sdram_init();
    memcpy(image, model_image, sizeof image);
    uint8_t *last_word = (uint8_t *)MAIN_RAM_BASE + MAIN_RAM_SIZE - 8;

    SHOW("image in rom", lnpu_open(&model, model_image, sizeof image, work, sizeof work));
    SHOW("misaligned work", lnpu_open(&model, image, sizeof image, work + 4, sizeof work));
    SHOW("short work", lnpu_open(&model, image, sizeof image, work, sizeof work - 8));
    SHOW("short image", lnpu_open(&model, image, sizeof image - 8, work, sizeof work));
    image[sizeof image - 1] ^= 1;
    SHOW("damaged image", lnpu_open(&model, image, sizeof image, work, sizeof work));
    image[sizeof image - 1] ^= 1;
    SHOW("run unopened", lnpu_run(&model, input, output));

    SHOW("open", lnpu_open(&model, image, sizeof image, work, sizeof work));
    SHOW("misaligned input", lnpu_run(&model, input + 1, output));
    SHOW("misaligned output", lnpu_run(&model, input, output + 4));
    SHOW("input in sram", lnpu_run(&model, in_sram, output));
    SHOW("input past the dram", lnpu_run(&model, last_word, output));

    npu_ev_pending_write(1);
    npu_ev_enable_write(1);
    irq_setmask(1 << NPU_INTERRUPT); /* pending, but never taken: interrupts stay off in the CPU */
    SHOW("interrupt before", irq_pending() >> NPU_INTERRUPT & 1);
    SHOW("run", lnpu_run(&model, input, output));
    SHOW("interrupt after", irq_pending() >> NPU_INTERRUPT & 1);
    SHOW("input size", lnpu_input(&model, 0)->size);
    SHOW("second input", lnpu_input(&model, 1) != NULL);
    printf("finished\n");
    return 0;
}
