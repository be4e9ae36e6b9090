/* Runs a model beside the CPU, by polling and by interrupt. Prints each step's output, and what other calls give. */
#include <stdio.h>
#include <string.h>

#include <irq.h>
#include <liblitedram/sdram.h>

#include "litenpu.h"
#include "model.h"

#define IN_DRAM __attribute__((section(".dram"), aligned(LNPU_LINE_BYTES)))
#define SHOW(name, call) printf("%s=%d\n", name, (int)(call))
#define CHAIN 3

static uint8_t image[sizeof model_image] IN_DRAM;
static uint8_t work[2][LNPU_WHOLE_LINES(MODEL_WORK_BYTES)] IN_DRAM;
static int8_t inputs[CHAIN][MODEL_INPUT_BYTES] IN_DRAM;
static int8_t outputs[CHAIN][LNPU_WHOLE_LINES(MODEL_OUTPUT_BYTES)] IN_DRAM;
static volatile uint32_t turns IN_DRAM;
static struct lnpu_model model, other;
static volatile int calls, last_status, interrupts;

void isr(void)
{
    interrupts++;
    lnpu_isr();
}

static void note(struct lnpu_model *finished, int status)
{
    last_status = finished == &model ? status : -1;
    calls++;
}

static void chain(struct lnpu_model *finished, int status)
{
    note(finished, status);
    if (calls < CHAIN)
        lnpu_start_irq(finished, inputs[calls], outputs[calls], chain);
}

static void print_step(int which)
{
    printf("given %d:", inputs[which][0]);
    for (uint32_t i = 0; i < lnpu_output(&model, 0)->size; i++)
        printf(" %d", outputs[which][i]);
    printf("\n");
}

/* Meanwhile the CPU writes to the DRAM, and reads the output into its caches before it is there. */
static int await(void)
{
    int status;
    for (turns = 0; (status = lnpu_poll(&model)) == LNPU_BUSY; turns++)
        (void)*(volatile int8_t *)outputs[0];
    return status;
}

static void flip(uint8_t *byte)
{
    *byte ^= 15;
    flush_cpu_dcache();
    flush_l2_cache();
}

int main(void)
{
    sdram_init();
    memcpy(image, model_image, sizeof image);
    for (int which = 0; which < CHAIN; which++)
        memset(inputs[which], 40 * which - 30, MODEL_INPUT_BYTES);
    irq_setmask(1 << NPU_INTERRUPT);
    irq_setie(1);

    SHOW("poll unopened", lnpu_poll(&model));
    lnpu_open(&model, image, sizeof image, work[0], sizeof work[0]);
    lnpu_open(&other, image, sizeof image, work[1], sizeof work[1]);
    SHOW("output within a line", lnpu_start(&model, inputs[0], outputs[0] + 8));

    uint32_t crc;
    SHOW("start", lnpu_start(&model, inputs[0], outputs[0]));
    SHOW("start again", lnpu_start(&model, inputs[1], outputs[1]));
    SHOW("start another", lnpu_start_irq(&other, inputs[1], outputs[1], note));
    SHOW("run another", lnpu_run(&other, inputs[1], outputs[1]));
    SHOW("open meanwhile", lnpu_open(&model, image, sizeof image, work[0], sizeof work[0]));
    SHOW("crc meanwhile", lnpu_crc(&other, image, 8, &crc));
    SHOW("reset meanwhile", lnpu_reset(&model));
    SHOW("reset another", lnpu_reset(&other));
    SHOW("poll another", lnpu_poll(&other));
    lnpu_isr();
    SHOW("polled", await());
    SHOW("worked while polling", turns > 0);
    SHOW("polled again", lnpu_poll(&model));
    SHOW("interrupts while polling", interrupts);
    print_step(0);

    SHOW("start a chain", lnpu_start_irq(&model, inputs[0], outputs[0], chain));
    while (calls < CHAIN)
        continue;
    SHOW("chain", last_status);
    SHOW("interrupts of the chain", interrupts);
    for (int which = 0; which < CHAIN; which++)
        print_step(which);

    lnpu_start_irq(&model, inputs[1], outputs[0], NULL);
    SHOW("no callback", await());
    memcpy(outputs[1], outputs[0], sizeof outputs[0]);
    print_step(1);
    SHOW("run after them", lnpu_run(&model, inputs[2], outputs[2]));
    print_step(2);

    irq_setie(0);
    lnpu_start_irq(&model, inputs[0], outputs[0], note);
    lnpu_cancel();
    irq_setie(1);
    SHOW("cancelled", lnpu_poll(&model));
    SHOW("start after that", lnpu_start(&model, inputs[0], outputs[0]));
    lnpu_cancel();
    SHOW("callbacks", calls);

    lnpu_reset(&model);
    const struct lnpu_step *first = (const void *)(image + model.header.steps);
    flip(&image[first->offset]);
    lnpu_start_irq(&model, inputs[0], outputs[0], note);
    await();
    SHOW("damaged", last_status);
    flip(&image[first->offset]);

    printf("reset\n");
    lnpu_reset(&model);
    lnpu_start_irq(&model, inputs[0], outputs[0], note);
    SHOW("mended", await());
    print_step(0);
    printf("finished\n");
    return 0;
}
