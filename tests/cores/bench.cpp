// The core alone under Verilator, with a memory behind its native port. bench.py drives it through ctypes.
#include <cstdint>
#include <cstring>
#include <deque>
#include <random>
#include <vector>

#include "Vbench.h"

namespace {

struct Timing {
    uint32_t latency;       // system cycles from a command to its data
    uint32_t word_cycles;   // system cycles that a port word takes
    uint32_t stall_percent; // chance of refusing a command, and of holding data back, in each cycle
    uint32_t system_period, array_period;
    uint32_t dead; // the port answers nothing
};

struct Access {
    bool write;
    uint64_t address, due;
};

struct Bench {
    VerilatedContext context;
    Vbench top{&context};
    uint8_t *memory;
    uint64_t size;
    const Timing *timing;
    std::mt19937 random;
    std::deque<Access> accesses;
    uint64_t cycle = 0, next_accept = 0, system_edge = 0, array_edge = 0, violations = 0;

    bool stalls() { return timing->dead || random() % 100 < timing->stall_percent; }

    // As LiteDRAM does, it takes write data and gives read data without regard to the handshake.
    void serve()
    {
        constexpr size_t word = PORT_BITS / 8;
        top.rdata_valid = top.wdata_ready = 0;
        if (!accesses.empty() && accesses.front().due <= cycle && !stalls()) {
            const Access access = accesses.front();
            accesses.pop_front();
            const bool inside = access.address + word <= size;
            violations += !inside || (access.write && !top.wdata_valid);
            (access.write ? top.wdata_ready : top.rdata_valid) = 1;
            const auto *written = reinterpret_cast<const uint8_t *>(&top.wdata);
            for (size_t i = 0; inside && access.write && i < word; i++)
                if (top.wdata_we >> i & 1)
                    memory[access.address + i] = written[i];
            if (inside && !access.write)
                std::memcpy(reinterpret_cast<uint8_t *>(&top.rdata), memory + access.address, word);
        }
        top.cmd_ready = cycle >= next_accept && !stalls();
        if (top.cmd_ready && top.cmd_valid) {
            accesses.push_back({bool(top.cmd_we), uint64_t(top.cmd_addr) * word, cycle + timing->latency});
            next_accept = cycle + timing->word_cycles;
        }
    }

    // One cycle of the system clock, and those of the array's clock that fall into it.
    void tick()
    {
        system_edge += timing->system_period;
        for (; array_edge < system_edge; array_edge += timing->array_period)
            pulse(top.npu_clk);
        serve();
        pulse(top.sys_clk);
        cycle++;
    }

    void pulse(CData &clock)
    {
        clock = 0;
        top.eval();
        clock = 1;
        top.eval();
    }
};

} // namespace

extern "C" {

Bench *bench_open(uint8_t *memory, uint64_t size, const Timing *timing, uint32_t seed)
{
    auto *bench = new Bench;
    bench->memory = memory;
    bench->size = size;
    bench->timing = timing;
    bench->random.seed(seed);
    for (int cycle = 0; cycle < 16; cycle++) {
        bench->top.sys_rst = bench->top.npu_rst = cycle < 8;
        bench->tick();
    }
    return bench;
}

void bench_close(Bench *bench) { delete bench; }

uint64_t bench_violations(Bench *bench) { return bench->violations; }

// Runs for `cycles` system cycles, or until the interrupt is raised. Returns the interrupt line.
int bench_run(Bench *bench, uint64_t cycles)
{
    while (cycles-- && !bench->top.irq)
        bench->tick();
    return bench->top.irq;
}

uint32_t bench_csr(Bench *bench, uint32_t address, int write, uint32_t value)
{
    bench->top.csr_adr = address;
    bench->top.csr_we = write;
    bench->top.csr_dat_w = value;
    bench->tick();
    bench->top.csr_we = 0;
    value = bench->top.csr_dat_r;
    bench->tick();
    bench->tick();
    return value;
}

// Returns the word, or -1 if the window does not answer.
int64_t bench_peek(Bench *bench, uint32_t address)
{
    bench->top.bus_adr = address;
    bench->top.bus_cyc = 1;
    for (int cycle = 0; cycle < 100 && !bench->top.bus_ack; cycle++)
        bench->tick();
    const int64_t word = bench->top.bus_ack ? int64_t(bench->top.bus_dat_r) : -1;
    bench->tick();
    bench->top.bus_cyc = 0;
    return word;
}
}
