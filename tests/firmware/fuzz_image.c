/* Feeds mutants of the image on standard input to lnpu_check_image, and prints how many got each status.
 * Each mutant has an allocation of its own size, so that the sanitiser sees any read beyond it.
 *
 *     fuzz_image SEED ROUNDS */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "image.h"

static _Alignas(8) uint8_t original[1 << 20];

static uint32_t nasty_word(uint32_t old, uint32_t size)
{
    const uint32_t words[] = {
        0, 1, old + 4, old + 8, old - 8, old ^ 1u << rand() % 32, size, size - 8, -old, -8u, 1u << 31,
        0x05555556 /* times a step's size, it wraps */, rand() % size, rand(),
    };
    return words[rand() % (sizeof words / sizeof *words)];
}

/* What the driver relies on, in arithmetic that cannot wrap. */
static void assert_safe(const uint8_t *image, uint64_t size)
{
    const struct lnpu_header *header = (const void *)image;
    const uint64_t limits[] = {header->size, header->scratch_bytes, header->input_bytes, header->output_bytes};
    assert(header->size <= size);
    assert(limits[1] + limits[2] + limits[3] < 1ull << 31);
    assert(header->state_bytes <= limits[1] && (uint64_t)header->initial_state + header->state_bytes <= size);

    const struct lnpu_step *step = (const void *)(image + header->steps);
    for (uint64_t i = 0; i < header->step_count; i++, step++) {
        assert(step->offset % 8 == 0 && (uint64_t)step->offset + step->size <= header->size);
        if (lnpu_runs_on_core(step))
            continue;
        assert(step->destination_region == LNPU_REGION_SCRATCH || step->destination_region == LNPU_REGION_OUTPUT);
        assert((step->source | step->destination) % 4 == 0);
        assert((uint64_t)step->source + step->source_bytes <= limits[step->source_region]);
        assert((uint64_t)step->destination + step->destination_bytes <= limits[step->destination_region]);
    }

    const struct lnpu_port *port = (const void *)(image + header->ports);
    for (uint64_t i = 0; i < (uint64_t)header->input_count + header->output_count; i++, port++)
        assert((uint64_t)port->offset + port->size <= limits[i < header->input_count ? 2 : 3]);
}

int main(int argc, char **argv)
{
    assert(argc == 3);
    srand(atoi(argv[1]));
    const uint32_t size = fread(original, 1, sizeof original, stdin);
    const struct lnpu_header *header = (const void *)original;
    assert(lnpu_check_image(original, size, header->fingerprint) == LNPU_OK);

    const uint32_t tables[][2] = {
        {0, sizeof *header},
        {header->steps, header->step_count * sizeof(struct lnpu_step)},
        {header->ports, (header->input_count + header->output_count) * sizeof(struct lnpu_port)},
    };
    unsigned counts[32] = {0};
    for (int round = atoi(argv[2]); round; round--) {
        uint32_t kept = rand() % 8 ? size : rand() % size;
        uint32_t *mutant = memcpy(malloc(kept), original, kept);
        for (int changes = 1 + rand() % 3; changes; changes--) {
            const uint32_t *table = tables[rand() % 3];
            uint32_t word = (table[0] + rand() % table[1]) / 4;
            if (word < kept / 4)
                mutant[word] = nasty_word(mutant[word], size);
        }
        int status = lnpu_check_image(mutant, kept, header->fingerprint);
        if (status == LNPU_OK)
            assert_safe((const uint8_t *)mutant, kept);
        counts[status]++;
        free(mutant);
    }
    for (int status = 0; status < 32; status++)
        if (counts[status])
            printf("%d %u\n", status, counts[status]);
    return 0;
}
