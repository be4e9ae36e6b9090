// Runs the Verilated SoC: ticks its clocks, passes its link to a socket, and prints its console.
//
//     harness SYSTEM_KHZ ARRAY_KHZ TICK_HZ LISTENER_FD FRAMES_FD [WAVEFORM]
//
// LISTENER_FD is a listening socket for litex_server. FRAMES_FD carries one Ethernet frame a message, or is -1.
// The harness ends when its standard input closes, so that it cannot outlive its parent.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>

#include "Vlitenpu.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

namespace {

constexpr int SLICE_CYCLES = 128;     // system cycles between two looks at the sockets
constexpr int RUN_ON_SLICES = 16;     // for what is still in a PHY when the SoC has no more work
constexpr int SLEEP_MILLISECONDS = 20;
constexpr int ETHERNET_KHZ = 125000;
constexpr int FRAME_GAP_BYTES = 12;

// Bytes that came from a socket and have not gone to the SoC yet.
struct Inbox {
    char bytes[4096];
    ssize_t size = 0, next = 0;

    bool empty() const { return next >= size; }
    bool fill(int socket)
    {
        next = 0;
        size = recv(socket, bytes, sizeof bytes, MSG_DONTWAIT);
        return size > 0;
    }
};

// The serial port. A new connection replaces the one before, with all that it had not delivered.
struct Link {
    int listener, socket = -1;
    Inbox inbox;
    std::string outbox;
    bool has_spoken = false;  // until it has, the SoC can only be answering an earlier connection

    void hang_up()
    {
        close(socket);
        socket = -1;
        inbox.size = 0;
        outbox.clear();
        has_spoken = false;
    }

    void enable(int option)
    {
        int on = 1;
        setsockopt(socket, IPPROTO_TCP, option, &on, sizeof on);
    }

    void accept_connection()
    {
        hang_up();
        socket = accept(listener, nullptr, nullptr);
        enable(TCP_NODELAY);
    }

    void receive()
    {
        if (!inbox.fill(socket))
            return hang_up();
        has_spoken = true;
#ifdef TCP_QUICKACK
        enable(TCP_QUICKACK);  // litex_server writes a command in pieces, and waits for each to be acknowledged
#endif
    }

    void transmit()
    {
        if (!outbox.empty())
            send(socket, outbox.data(), outbox.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
        outbox.clear();
    }
};

// The wire: frames that wait in the socket follow each other with the shortest gap that Ethernet allows.
struct Ethernet {
    int socket;
    Inbox frame;
    std::string outgoing;
    int gap = 0;

    bool step(Vlitenpu &soc)
    {
        if (soc.ethernet_tx_valid) {
            outgoing.push_back(soc.ethernet_tx_data);
        } else if (!outgoing.empty()) {
            send(socket, outgoing.data(), outgoing.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
            outgoing.clear();
        }
        if (frame.empty() && ++gap % (FRAME_GAP_BYTES + 1) == 0 && frame.fill(socket))
            gap = 0;
        soc.ethernet_rx_valid = !frame.empty();
        if (soc.ethernet_rx_valid)
            soc.ethernet_rx_data = frame.bytes[frame.next++];
        return soc.ethernet_rx_valid || soc.ethernet_tx_valid;
    }
};

struct Clock {
    CData &pin;
    uint64_t period, next;  // femtoseconds; they wrap, so only differences count

    Clock(CData &pin, int khz) : pin(pin), period(1'000'000'000'000 / khz), next(period) {}
};

class Harness {
public:
    explicit Harness(char **argv)
        : system(soc.clocks_system, atoi(argv[1])),
          array(soc.clocks_array, atoi(argv[2])),
          wire(soc.ethernet_clock, ETHERNET_KHZ),
          tick_period(1000 / atoi(argv[3]))
    {
        link.listener = atoi(argv[4]);
        ethernet.socket = atoi(argv[5]);
#if VM_TRACE
        Verilated::traceEverOn(true);
        soc.trace(&waveform, 1);
        waveform.open(argv[6]);
#endif
        soc.eval();
    }

    void run()
    {
        while (serve_sockets(quiet_slices > RUN_ON_SLICES ? SLEEP_MILLISECONDS : 0)) {
            quiet_slices++;
            for (int cycles = 0; cycles < SLICE_CYCLES;)
                cycles += step();
        }
    }

private:
    using WallClock = std::chrono::steady_clock;

    Vlitenpu soc;
    Clock system, array, wire;
    Link link;
    Ethernet ethernet;
    uint64_t now = 0, quiet_slices = 0;
    std::chrono::milliseconds tick_period;
    WallClock::time_point last_tick = WallClock::now();
#if VM_TRACE
    VerilatedVcdC waveform;
    uint64_t picoseconds = 0;
#endif

    // Waits for the sockets at most this long. Returns false when the parent has gone.
    bool serve_sockets(int milliseconds)
    {
        link.transmit();
        fflush(stdout);
        pollfd events[] = {
            {STDIN_FILENO, POLLIN, 0},
            {link.listener, POLLIN, 0},
            {link.inbox.empty() ? link.socket : -1, POLLIN, 0},
            {ethernet.socket, POLLIN, 0},
        };
        poll(events, std::size(events), milliseconds);
        if (events[1].revents) {
            link.accept_connection();
            soc.link_rx_valid = 0;
            soc.link_reconnected = 1;
        } else if (events[2].revents) {
            link.receive();
        }

        // The lock's lease runs in the host's time.
        if (WallClock::now() - last_tick >= tick_period) {
            last_tick = WallClock::now();
            soc.clocks_tick = 1;
        }
        return !events[0].revents;
    }

    // Goes to the next rising edge of any clock. Returns whether the system clock rose.
    bool step()
    {
        const bool has_wire = ethernet.socket >= 0;
        uint64_t wait = std::min(system.next - now, array.next - now);
        if (has_wire)
            wait = std::min(wait, wire.next - now);
        now += wait;
        const bool system_rises = due(system);
        const bool array_rises = due(array) && soc.activity_array;
        const bool wire_rises = has_wire && due(wire);
        if (!system_rises && !array_rises && !wire_rises)
            return false;

        // Nothing happens on a falling edge, so one is evaluated only where a clock rises twice in a row.
        if ((system_rises && system.pin) || (array_rises && array.pin) || (wire_rises && wire.pin) || VM_TRACE) {
            system.pin = array.pin = wire.pin = 0;
            soc.eval();
            record(wait);
        }
        const bool byte_taken = soc.link_rx_valid && soc.link_rx_ready;
        system.pin = system_rises;
        array.pin = array_rises;
        wire.pin = wire_rises;
        soc.eval();
        record(wait);

        if (wire_rises && ethernet.step(soc))
            quiet_slices = 0;
        if (system_rises)
            exchange_bytes(byte_taken);
        return system_rises;
    }

    bool due(Clock &clock)
    {
        if (clock.next != now)
            return false;
        clock.next += clock.period;
        return true;
    }

    void exchange_bytes(bool byte_taken)
    {
        soc.clocks_tick = soc.link_reconnected = 0;
        if (byte_taken)
            soc.link_rx_valid = 0;
        if (!soc.link_rx_valid && !link.inbox.empty()) {
            soc.link_rx_valid = 1;
            soc.link_rx_data = link.inbox.bytes[link.inbox.next++];
        }
        if (soc.link_tx_valid && link.has_spoken)
            link.outbox.push_back(soc.link_tx_data);
        if (soc.console_valid)
            putchar(soc.console_data);
        if (soc.activity_system || soc.link_rx_valid || soc.link_tx_valid)
            quiet_slices = 0;
    }

    // Advances the waveform by half of the time between two edges. It shows only the spans when the core is busy.
    void record([[maybe_unused]] uint64_t femtoseconds)
    {
#if VM_TRACE
        picoseconds += std::max<uint64_t>(femtoseconds / 2000, 1);
        if (soc.activity_core)
            waveform.dump(picoseconds);
#endif
    }
};

}  // namespace

int main(int, char **argv)
{
    std::make_unique<Harness>(argv)->run();
}
