// Models of the boards' memory chips. They stop the simulation at what a real one would not take.

import "DPI-C" function shortint dram_read(input int word);
import "DPI-C" function void dram_write(input int word, input shortint data, input byte mask);
import "DPI-C" function longint picoseconds();

// The banks of a chip, with PHASES commands a cycle. `word` is where a READ or a WRITE goes. Times are in ps.
module banks #(PHASES = 1, BANK_BITS = 2, COLUMN_BITS = 9, RCD = 0, RP = 0, RAS = 0, RFC = 0) (
    input clock, input [PHASES-1:0][2:0] command, input [PHASES-1:0][BANK_BITS-1:0] bank,
    input [PHASES-1:0][15:0] address, output [PHASES-1:0][31:0] word
);
    localparam MODE = 0, REFRESH = 1, PRECHARGE = 2, ACTIVATE = 3, WRITE = 4, READ = 5, NOP = 7;
    localparam COUNT = 1 << BANK_BITS, LONGEST_REFRESH_GAP = 9 * 7_812_500;
    reg [COUNT-1:0] open = 0;
    reg [15:0] rows [COUNT];
    longint opened [COUNT], closed [COUNT], refreshed = 0, refreshes = 0, now, last_edge = 0;

    for (genvar i = 0; i < PHASES; i++) assign word[i] = {rows[bank[i]], bank[i], address[i][COLUMN_BITS-1:0]};

    task require(input condition, input string rule);
        if (!condition) $fatal(1, "The DRAM's rules are broken at %0d ps: %s", now, rule);
    endtask

    task take(input [2:0] command, input [BANK_BITS-1:0] bank, input [15:0] address);
        require(now - refreshed >= RFC, "tRFC");
        case (command)
            MODE: begin
                require(open == 0, "a mode is set while a row is open");
                refreshes = 0;
            end
            REFRESH: begin
                for (int i = 0; i < COUNT; i++) require(!open[i] && now - closed[i] >= RP, "tRP");
                refreshed = now;
                refreshes++;
            end
            ACTIVATE: begin
                require(!open[bank] && now - closed[bank] >= RP, "tRP");
                // Once it has set the mode, the firmware refreshes twice at most until the controller takes over.
                require(refreshes <= 2 || now - refreshed <= LONGEST_REFRESH_GAP, "tREFI");
                {open[bank], opened[bank]} = {1'b1, now};
            end
            WRITE, READ: begin
                require(open[bank] && now - opened[bank] >= RCD, "tRCD");
                if (address[10]) {open[bank], closed[bank]} = {1'b0, now};
            end
            PRECHARGE:
                for (int i = 0; i < COUNT; i++) if (open[i] && (address[10] || i == bank)) begin
                    require(now - opened[i] >= RAS, "tRAS");
                    {open[i], closed[i]} = {1'b0, now};
                end
            default: ;
        endcase
    endtask

    always @(posedge clock) begin
        for (int i = 0; i < PHASES; i++) if (command[i] != NOP) begin
            now = picoseconds() + i * (picoseconds() - last_edge) / PHASES;
            take(command[i], bank[i], address[i]);
            if (command[i] == ACTIVATE) rows[bank[i]] <= address[i];
        end
        last_edge = picoseconds();
    end
endmodule

// Sixteen data bits of an SDRAM with the MT48LC16M16's timing, in bursts of one. They are number PART of PARTS.
// `released` has the FPGA's output enables, low where it drives.
module sdram #(COLUMN_BITS = 9, PARTS = 1, PART = 0) (
    input clock, cke, cs_n, ras_n, cas_n, we_n, input [12:0] a, input [1:0] ba, dm,
    input [15:0] dq, released, output [15:0] answer
);
    wire [2:0] command = cke && !cs_n ? {ras_n, cas_n, we_n} : 7;
    wire [31:0] word;
    banks #(1, 2, COLUMN_BITS, 20_000, 20_000, 44_000, 66_000) banks(clock, command, ba, 16'(a), word);

    // Entry 0 is what the chip drives until its next edge. Bits 17 and 16 enable its two bytes.
    reg [2:0][17:0] coming = 0;
    reg [2:0] latency = 0;
    reg [1:0] last_dm;
    wire [15:0] driven = {{8{coming[0][17]}}, {8{coming[0][16]}}};
    assign answer = coming[0][15:0] & driven | 16'hdead & ~driven;

    always @(posedge clock) begin
        if ((driven & ~released) != 0) $fatal(1, "The FPGA and the SDRAM both drive the data pins");
        if (command == 0 && (a[2:0] != 0 || a[6:5] != 1)) $fatal(1, "The SDRAM's mode %x is not modelled", a);
        if (command[2:1] == 2 && latency == 0) $fatal(1, "The SDRAM is used before its mode is set");
        if (command == 4 && released != 0) $fatal(1, "The FPGA writes without driving the data pins");
        if (command == 0) latency <= a[6:4];
        if (command == 4) dram_write(PARTS * word + PART, dq, 8'(dm));
        last_dm <= dm;
        coming <= coming >> 18;
        coming[0][17:16] <= coming[1][17:16] & ~last_dm;
        if (command == 5) coming[latency - 1] <= {2'b11, dram_read(PARTS * word + PART)};
    end
endmodule

// An MT41K256M16 together with the ECP5's DDR cells, as the fabric sees them: four beats of each pin a cycle.
// There is no analogue side, so every read delay works, and data follow the PHY's `released` and `reading`.
module ddr3(
    input clock, reading, input [3:0] cke, ras_n, cas_n, we_n, input [3:0][14:0] a, input [3:0][2:0] ba,
    input [3:0][1:0] dm, input [3:0][15:0] dq, input [15:0] released,
    output reg [3:0][15:0] answer, output reg burst
);
    wire [2:0] command [2];
    wire [31:0] word [2];
    for (genvar i = 0; i < 2; i++) assign command[i] = cke[2 * i] ? {ras_n[2 * i], cas_n[2 * i], we_n[2 * i]} : 7;
    banks #(2, 3, 10, 13_750, 13_750, 35_000, 260_000) banks(
        clock, {command[1], command[0]}, {ba[2], ba[0]}, {16'(a[2]), 16'(a[0])}, {word[1], word[0]}
    );

    // The PHY expects a burst six cycles after its pulse on `reading`. Each entry is half a burst.
    reg [4:0] pulses = 0;
    int reads [$], writes [$], at;
    always @(posedge clock) begin
        for (int i = 0; i < 2; i++) for (int half = 0; half < 8; half += 4) begin
            if (command[i] == 4) writes.push_back(word[i] + half);
            if (command[i] == 5) reads.push_back(word[i] + half);
        end
        if (released == 0 && writes.size() != 0) begin
            at = writes.pop_front();
            for (int beat = 0; beat < 4; beat++) dram_write(at + beat, dq[beat], 8'(dm[beat]));
        end
        pulses <= {pulses[3:0], reading};
        burst <= pulses[4];
        answer <= {4{16'hdead}};
        if (pulses[4] && reads.size() != 0) begin
            at = reads.pop_front();
            for (int beat = 0; beat < 4; beat++) answer[beat] <= dram_read(at + beat);
        end
    end
endmodule
