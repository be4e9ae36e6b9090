/* The job server: brings up the DRAM, then answers each job that a host writes to the mailbox. */
#include <stddef.h>

#include <generated/csr.h>
#include <liblitedram/sdram.h>

#include "image.h"
#include "slots.h"

#define WORDS(record) (sizeof(record) / sizeof(uint32_t))

union job {
    struct lnpu_job fields;
    uint32_t words[WORDS(struct lnpu_job)];
};

union reply {
    struct lnpu_reply fields;
    uint32_t words[WORDS(struct lnpu_reply)];
};

/* The CRC-32 of each value of four bits. */
static uint32_t crc_table[16];

static void make_crc_table(void)
{
    for (uint32_t nibble = 0; nibble < 16; nibble++) {
        uint32_t crc = nibble;
        for (int bit = 0; bit < 4; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
        crc_table[nibble] = crc;
    }
}

static uint32_t crc_of_words(const uint32_t *words, uint32_t count)
{
    uint32_t crc = ~0u;
    while (count--) {
        crc ^= *words++;
#pragma GCC unroll 8
        for (int nibble = 0; nibble < 8; nibble++)
            crc = crc >> 4 ^ crc_table[crc & 15];
    }
    return ~crc;
}

static void seal(union reply *reply)
{
    reply->fields.crc = crc_of_words(reply->words, WORDS(*reply) - 1);
}

static void note_fault(const struct lnpu_model *model, struct lnpu_reply *reply)
{
    if (reply->status == LNPU_CORE_FAULT) {
        reply->value = model->command;
        reply->detail = model->fault;
        reply->step = model->step;
    }
}

static int reserve(struct slot *slot, const struct lnpu_job *job, struct lnpu_reply *reply)
{
    reply->detail = slot && slot->model.image && slot->image_bytes == job->size && slot->last_entry == job->index;
    if (!reply->detail)
        slot = slot_reserve(job->image, job->size, job->value, job->index);
    if (!slot)
        return LNPU_NO_ROOM;
    reply->value = (uintptr_t)slot->start;
    return LNPU_OK;
}

static int locate(struct slot *slot, const struct lnpu_job *job, struct lnpu_reply *reply)
{
    if (job->index > LNPU_REGION_TRACE)
        return LNPU_OUT_OF_RANGE;
    uint32_t bytes;
    uint8_t *region = slot_region(slot, job->index, 0, &bytes);
    if (!lnpu_within(job->value, job->size, bytes))
        return LNPU_OUT_OF_RANGE;
    reply->value = (uintptr_t)(region + job->value);
    return lnpu_crc(&slot->model, region + job->value, job->size, &reply->data_crc);
}

/* The runs that began with the last RUN or TRACE. */
static struct {
    uint32_t sequence; /* of that job */
    uint32_t entry;    /* the next to run */
    uint32_t check;    /* what a job's `value` must be, if it ends with the last that ran */
    union reply reply; /* to that one */
} series;

static int run(struct slot *slot, const struct lnpu_job *job, struct lnpu_reply *reply)
{
    struct lnpu_model *model = &slot->model;
    struct lnpu_debug debug = {.last_step = job->index, .program_bytes = job->size};
    if (job->kind == LNPU_JOB_SERIES)
        debug.last_step = LNPU_ALL_STEPS;
    if (job->kind == LNPU_JOB_TRACE)
        debug.trace = slot_region(slot, LNPU_REGION_TRACE, 0, &debug.trace_bytes);
    uint32_t input_bytes, output_bytes, input_crc, state_crc;
    uint8_t *input = slot_region(slot, LNPU_REGION_INPUT, series.entry, &input_bytes);
    uint8_t *output = slot_region(slot, LNPU_REGION_OUTPUT, series.entry, &output_bytes);

    /* The job's CRC says which state the host means, so the driver need not judge it. */
    const uint8_t *state = model->work + LNPU_DRIVER_BYTES;
    model->state_lost = false;

    int status = lnpu_verify(model);
    if (status == LNPU_OK)
        status = lnpu_crc(model, state, model->header.state_bytes, &state_crc);
    if (status == LNPU_OK && series.entry && state_crc != reply->step)
        status = LNPU_CORRUPT_INPUT;
    if (status == LNPU_OK)
        status = lnpu_run_debug(model, input, output, &debug);
    reply->value = model->cycles;
    reply->detail = model->warm;

    /* The input is checked last, which also shows that nobody wrote to it during the run. */
    if (status == LNPU_OK)
        status = lnpu_crc(model, input, input_bytes, &input_crc);
    if (status != LNPU_OK)
        return status;
    series.check = input_crc + (series.entry ? 3 * series.check : state_crc);
    status = lnpu_crc(model, state, model->header.state_bytes, &reply->step);
    return status == LNPU_OK ? lnpu_crc(model, output, output_bytes, &reply->data_crc) : status;
}

/* Runs the entries up to `last`, and puts a reply before each output. After a failure, all replies repeat it. */
static void run_series(struct slot *slot, const struct lnpu_job *job, uint32_t last)
{
    struct lnpu_reply *reply = &series.reply.fields;
    if (series.sequence != job->sequence - last) {
        series.sequence = job->sequence - last;
        series.entry = 0;
    }
    for (; series.entry <= last; series.entry++) {
        if (series.entry == 0 || reply->status == LNPU_OK) {
            reply->status = run(slot, job, reply);
            if (reply->status == LNPU_OK && series.entry == last && series.check != job->value)
                reply->status = LNPU_CORRUPT_INPUT;
            /* The host reads no `status` if this reply is there in time. */
            reply->detail |= (npu_mailbox_status_read() >> CSR_NPU_MAILBOX_STATUS_WANTED_OFFSET & 1) << 1;
            note_fault(&slot->model, reply);
        }
        reply->magic = LNPU_PROTOCOL_MAGIC;
        reply->sequence = series.sequence + series.entry;
        seal(&series.reply);
        uint32_t bytes;
        ((struct lnpu_reply *)slot_region(slot, LNPU_REGION_OUTPUT, series.entry, &bytes))[-1] = *reply;
    }
}

/* What `dispatch` gives in place of a status when `series.reply` is the job's. */
#define HAS_RUN (-1)

static int dispatch(struct slot *slot, const struct lnpu_job *job, struct lnpu_reply *reply)
{
    bool is_open = slot && slot->model.image;
    uint32_t last = job->kind == LNPU_JOB_SERIES ? job->index : 0;
    switch (job->kind) {
    case LNPU_JOB_RESERVE:
        return reserve(slot, job, reply);
    case LNPU_JOB_OPEN:
        return slot ? slot_open(slot) : LNPU_NOT_LOADED;
    case LNPU_JOB_LOCATE:
        return is_open ? locate(slot, job, reply) : LNPU_NOT_LOADED;
    case LNPU_JOB_RUN:
    case LNPU_JOB_TRACE:
    case LNPU_JOB_SERIES:
        if (!is_open)
            return LNPU_NOT_LOADED;
        if (last > slot->last_entry)
            return LNPU_OUT_OF_RANGE;
        run_series(slot, job, last);
        return HAS_RUN;
    default:
        return LNPU_BAD_JOB;
    }
}

/* Gives the sealed reply, which is `reply` unless the job has run a model. */
static const union reply *serve(const union job *job, bool dram_works, union reply *reply)
{
    static uint32_t boot_mark;
    struct lnpu_reply *fields = &reply->fields;
    *fields = (struct lnpu_reply){.magic = LNPU_PROTOCOL_MAGIC, .sequence = job->fields.sequence};
    if (job->fields.crc != crc_of_words(job->words, WORDS(*job) - 1)) {
        fields->status = LNPU_BAD_JOB;
    } else if (!dram_works) {
        fields->status = LNPU_DRAM_FAILED;
    } else {
        if (!boot_mark)
            boot_mark = fields->sequence;
        fields->step = boot_mark;
        struct slot *slot = slot_find(job->fields.image);
        if (slot)
            slot->model.step = 0;
        int status = dispatch(slot, &job->fields, fields);
        if (status == HAS_RUN)
            return &series.reply;
        fields->status = status;
        if (slot)
            note_fault(&slot->model, fields);
    }
    seal(reply);
    return reply;
}

static void take_job(union job *job)
{
    npu_mailbox_state_write(LNPU_STATE_IDLE);
    while (!npu_mailbox_waiting_read())
        continue;
    npu_mailbox_state_write(LNPU_STATE_WORKING);
    for (uint32_t i = 0; i < WORDS(*job); i++)
        job->words[i] = csr_read_simple(CSR_NPU_MAILBOX_JOB_SEQUENCE_ADDR + sizeof(uint32_t) * i);
}

static void post_reply(const union reply *reply)
{
    for (uint32_t i = 0; i < WORDS(*reply); i++)
        csr_write_simple(reply->words[i], CSR_NPU_MAILBOX_REPLY_MAGIC_ADDR + sizeof(uint32_t) * i);
}

int main(void)
{
    npu_mailbox_state_write(LNPU_STATE_BOOTING);
    make_crc_table();
    bool dram_works = sdram_init();

    for (;;) {
        union job job;
        union reply reply;
        take_job(&job);
        post_reply(serve(&job, dram_works, &reply));
    }
}
