/* A wake word and a classifier take turns, by interrupt, while the CPU gets the next frame.
 * docs/own-firmware.md has the command that makes wake.h and vision.h. */
#include <stdio.h>
#include <string.h>

#include <irq.h>
#include <liblitedram/sdram.h>

#include "litenpu.h"
#include "vision.h"
#include "wake.h"

#define IN_DRAM __attribute__((section(".dram"), aligned(LNPU_LINE_BYTES)))

#define WIDTH 80
#define HEIGHT 60
#define FRAMES 5
#define WAKE_SCORE 32

static uint8_t wake_copy[sizeof wake_image] IN_DRAM, vision_copy[sizeof vision_image] IN_DRAM;
static uint8_t wake_work[LNPU_WHOLE_LINES(WAKE_WORK_BYTES)] IN_DRAM;
static uint8_t vision_work[LNPU_WHOLE_LINES(VISION_WORK_BYTES)] IN_DRAM;
static int8_t wake_scores[LNPU_WHOLE_LINES(WAKE_OUTPUT_BYTES)] IN_DRAM;
static int8_t vision_scores[LNPU_WHOLE_LINES(VISION_OUTPUT_BYTES)] IN_DRAM;
static int8_t sound[WAKE_INPUT_BYTES] IN_DRAM;
static uint16_t frames[2][HEIGHT][WIDTH] IN_DRAM; /* the core reads one while the camera writes the other */
_Static_assert(sizeof frames[0] == VISION_INPUT_BYTES, "compile the classifier with --camera rgb565:80x60");

static struct lnpu_model wake, vision;
static const void *volatile newest_frame;
static volatile int outcome;
static volatile bool woken;

/* Stands for a microphone. It hears a whistle, but for a hum during frame 2. */
static void record(uint32_t frame)
{
    for (uint32_t i = 0; i < sizeof sound; i++)
        sound[i] = i & (frame == 2 ? 16 : 4) ? 90 : -90;
}

/* Stands for a camera. It sees the frame's number on a display of seven segments, in yellow. */
static void capture(uint32_t frame, uint32_t y)
{
    static const uint8_t lit[FRAMES] = {0x3f, 0x06, 0x5b, 0x4f, 0x66};
    static const struct {
        uint8_t left, top, right, bottom;
    } segments[] = {
        {30, 12, 50, 18}, {44, 12, 50, 33}, {44, 27, 50, 48}, {30, 42, 50, 48},
        {30, 27, 36, 48}, {30, 12, 36, 33}, {30, 27, 50, 33},
    };
    uint16_t *row = frames[frame % 2][y];
    memset(row, 0, sizeof frames[0][0]);
    for (uint32_t n = 0; n < 7; n++)
        if (lit[frame % FRAMES] >> n & 1 && segments[n].top <= y && y < segments[n].bottom)
            for (uint32_t x = segments[n].left; x < segments[n].right; x++)
                row[x] = 0xffe0;
}

void isr(void)
{
    lnpu_isr();
}

static void classified(struct lnpu_model *model, int status)
{
    (void)model;
    outcome = status;
}

/* In the interrupt handler: a wake word starts the classifier at once. */
static void listened(struct lnpu_model *model, int status)
{
    woken = status == LNPU_OK && wake_scores[lnpu_output(model, 0)->size - 1] >= WAKE_SCORE;
    if (woken)
        status = lnpu_start_irq(&vision, newest_frame, vision_scores, classified);
    if (!woken || status != LNPU_OK)
        outcome = status;
}

static void report(const char *name, const struct lnpu_model *model, const int8_t *scores)
{
    uint32_t best = 0;
    for (uint32_t i = 1; i < lnpu_output(model, 0)->size; i++)
        best = scores[i] > scores[best] ? i : best;
    printf("  %s: class %u, score %d, %s, %u cycles\n", name, (unsigned)best, scores[best],
           model->warm ? "warm" : "cold", (unsigned)model->cycles);
}

static int serve(uint32_t frame)
{
    record(frame);
    newest_frame = frames[frame % 2];
    outcome = LNPU_BUSY;
    int status = lnpu_start_irq(&wake, sound, wake_scores, listened);
    if (status != LNPU_OK)
        return status;

    uint32_t rows_meanwhile = 0;
    for (uint32_t y = 0; y < HEIGHT; y++) {
        rows_meanwhile += outcome == LNPU_BUSY;
        capture(frame + 1, y);
    }
    while (outcome == LNPU_BUSY)
        continue;
    if (outcome != LNPU_OK)
        return outcome;

    printf("frame %u, with %u rows of the next captured meanwhile\n", (unsigned)frame, (unsigned)rows_meanwhile);
    report("wake", &wake, wake_scores);
    if (woken)
        report("vision", &vision, vision_scores);
    return LNPU_OK;
}

static int begin(void)
{
    if (!sdram_init())
        return LNPU_DRAM_FAILED;
    memcpy(wake_copy, wake_image, sizeof wake_copy);
    memcpy(vision_copy, vision_image, sizeof vision_copy);
    for (uint32_t y = 0; y < HEIGHT; y++)
        capture(0, y);
    irq_setmask(irq_getmask() | 1 << NPU_INTERRUPT);
    irq_setie(1);
    int status = lnpu_open(&wake, wake_copy, sizeof wake_copy, wake_work, sizeof wake_work);
    if (status != LNPU_OK)
        return status;
    return lnpu_open(&vision, vision_copy, sizeof vision_copy, vision_work, sizeof vision_work);
}

int main(void)
{
    int status = begin();
    for (uint32_t frame = 0; frame < FRAMES && status == LNPU_OK; frame++)
        status = serve(frame);
    if (status != LNPU_OK)
        printf("%s\n", lnpu_explain(status));
    printf("finished with status %d\n", status);
    return status;
}
