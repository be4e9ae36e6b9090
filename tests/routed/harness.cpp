// Runs a routed design: ticks its clocks, is the far end of its UART, and holds its DRAM's contents.
//
//     harness SERIAL_FD DRAM_FD BAUD LIMIT_PS PERIOD_FS,DELAY_FS...
//
// It ends when its standard input closes, and then prints the time that has passed.
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

#include "Vboard.h"
#include "Vboard__Dpi.h"

namespace {

constexpr long POWER_ON_FS = 1'000'000'000'000;  // the host waits this long for the PLLs

long now;  // femtoseconds
uint8_t *dram;

struct Clock {
    long half_period, next;
};

// Eight bits, no parity, one stop bit.
struct Uart {
    int port;
    long bit_time, next_sent = POWER_ON_FS, next_sample = 0;
    unsigned sending = 0, received = 0;  // frames, each above or below a marking 1

    void drive(CData &line)
    {
        if (now < next_sent)
            return;
        next_sent += bit_time;
        pollfd waiting = {port, POLLIN, 0};
        uint8_t byte;
        if (!sending && poll(&waiting, 1, 0) && read(port, &byte, 1) == 1)
            sending = (0x100 | byte) << 1;
        line = sending ? sending & 1 : 1;
        sending >>= 1;
    }

    void sample(bool line)
    {
        if (!received && !line && now > POWER_ON_FS) {
            received = 0x200;
            next_sample = now + 3 * bit_time / 2;
        } else if (received && now >= next_sample) {
            next_sample += bit_time;
            received = received >> 1 | line << 9;
            uint8_t byte = received >> 1;
            if (received & 1 && write(port, &byte, 1) == 1)
                received = 0;
        }
    }
};

}  // namespace

long long picoseconds() { return now / 1000; }

short dram_read(int word) { return dram[2 * word] | dram[2 * word + 1] << 8; }

void dram_write(int word, short data, char mask)
{
    for (int byte = 0; byte < 2; byte++)
        if (!(mask >> byte & 1))
            dram[2 * word + byte] = data >> 8 * byte;
}

int main(int count, char **argv)
{
    Uart uart = {atoi(argv[1]), 1'000'000'000'000'000 / atol(argv[3])};
    const int memory = atoi(argv[2]);
    dram = static_cast<uint8_t *>(mmap(nullptr, lseek(memory, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0));
    std::vector<Clock> clocks;
    for (int i = 5; i < count; i++) {
        char *rest;
        const long period = strtol(argv[i], &rest, 10);
        clocks.push_back({period / 2, atol(rest + 1)});
    }

    auto board = std::make_unique<Vboard>();
    board->serial_rx = 1;
    pollfd parent = {STDIN_FILENO, POLLIN, 0};
    for (unsigned step = 0; step % 256 || !poll(&parent, 1, 0); step++) {
        now = std::min_element(clocks.begin(), clocks.end(), [](auto a, auto b) { return a.next < b.next; })->next;
        if (picoseconds() > atol(argv[4])) {
            puts("The simulation has used up its time");
            return 1;
        }
        for (size_t i = 0; i < clocks.size(); i++)
            if (clocks[i].next == now) {
                clocks[i].next += clocks[i].half_period;
                board->clocks ^= 1 << i;
            }
        uart.drive(board->serial_rx);
        board->eval();
        uart.sample(board->serial_tx);
    }
    printf("%.1f ms have passed since power-on.\n", now / 1e12);
}
