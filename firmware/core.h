/* The core's registers and the caches between it and the CPU. Inline, because these calls count as cycles. */
#ifndef LNPU_CORE_H
#define LNPU_CORE_H

#include <generated/csr.h>
#include <generated/mem.h>
#include <generated/soc.h>
#include <system.h>

#include "image.h"

/* The core's watchdog ends a stall. These bound the wait on a core that has no clock. */
#define CORE_RUN_POLLS (1u << 28)
#define CORE_RESET_POLLS (1u << 12)

#define CORE_BUSY (1u << CSR_NPU_STATUS_BUSY_OFFSET)
#define CORE_DONE (1u << CSR_NPU_EV_PENDING_DONE_OFFSET)

/* By so much a buffer's cache lines may reach beyond it. */
#define CORE_LINE_SLACK 128

#define CORE_INLINE static inline __attribute__((always_inline))

/* Keeps the compiler from moving a load or a store past this point. */
#define core_fence() __asm__ volatile("" ::: "memory")

/* Points one of the core's regions (image, scratch, input, output, trace) at a buffer. */
#define core_set_region(region, buffer, bytes)                                                               \
    do {                                                                                                     \
        npu_##region##_base_write((uintptr_t)(buffer) - MAIN_RAM_BASE);                                      \
        npu_##region##_size_write(lnpu_aligned(bytes));                                                      \
    } while (0)

static inline int core_check_buffer(const void *buffer, uint32_t bytes)
{
    if ((uintptr_t)buffer % LNPU_WORD_BYTES)
        return LNPU_MISALIGNED;
    return lnpu_within((uintptr_t)buffer - MAIN_RAM_BASE, bytes, MAIN_RAM_SIZE) ? LNPU_OK : LNPU_UNREACHABLE;
}

/* Writes back what the CPU wrote, and forgets what it read. */
static inline void core_flush_caches(void)
{
    core_fence();
#ifdef CONFIG_L2_SIZE
    flush_cpu_dcache(); /* the L2 cache is flushed by reads, which must reach it */
    flush_l2_cache();
#endif
    flush_cpu_dcache();
    core_fence();
}

/* The same for one buffer at least. Gives whether it has flushed everything. */
#ifdef CONFIG_L2_SIZE
__attribute__((noinline, unused)) static bool core_flush_buffer(const void *buffer, uint32_t bytes)
{
    if (bytes + CORE_LINE_SLACK > CONFIG_L2_SIZE) {
        core_flush_caches();
        return true;
    }
    core_fence();
    flush_cpu_dcache();
    /* LiteX's L2 cache is direct-mapped, so a read that lies its size away takes a word's place in it. */
    uint32_t offset = (uintptr_t)buffer - MAIN_RAM_BASE, end = offset + lnpu_aligned(bytes);
    for (; offset < end; offset += sizeof(uint32_t))
        (void)*(const volatile uint32_t *)(MAIN_RAM_BASE + (offset ^ CONFIG_L2_SIZE));
    flush_cpu_dcache();
    core_fence();
    return false;
}
#else
static inline bool core_flush_buffer(const void *buffer, uint32_t bytes)
{
    (void)buffer, (void)bytes;
    core_flush_caches();
    return true;
}
#endif

static inline uint32_t core_fault(uint32_t status)
{
    return status >> CSR_NPU_STATUS_FAULT_OFFSET & ((1u << CSR_NPU_STATUS_FAULT_SIZE) - 1);
}

static inline int core_wait(uint32_t polls)
{
    uint32_t status;
    while ((status = npu_status_read()) & CORE_BUSY)
        if (--polls == 0)
            return LNPU_TIMEOUT;
    return core_fault(status) == LNPU_FAULT_NONE ? LNPU_OK : LNPU_CORE_FAULT;
}

/* Starts the program at `offset` in the image region. */
static inline void core_start(uint32_t offset, uint32_t bytes)
{
    npu_program_offset_write(offset);
    npu_program_size_write(bytes);
    core_fence();
    npu_control_write(1u << CSR_NPU_CONTROL_START_OFFSET);
}

static inline int core_reset(void)
{
    npu_control_write(1u << CSR_NPU_CONTROL_RESET_OFFSET);
    return core_wait(CORE_RESET_POLLS);
}

#endif
