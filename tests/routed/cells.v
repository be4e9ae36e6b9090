// Our own models of the ECP5's larger cells. They follow Lattice's documentation, not silicon.

// MULT18X18D with all three registers. Bits 0 to 3 of `ce` and `rst` are for A, B, the pipeline and the output.
module dsp(input clk, input [3:0] ce, rst, input [17:0] a, b, input signed_a, signed_b, output reg [35:0] p);
    reg signed [18:0] left, right;
    reg [35:0] pipeline;
    always @(posedge clk) begin
        if (rst[0]) left <= 0; else if (ce[0]) left <= {signed_a & a[17], a};
        if (rst[1]) right <= 0; else if (ce[1]) right <= {signed_b & b[17], b};
        if (rst[2]) pipeline <= 0; else if (ce[2]) pipeline <= left * right;
        if (rst[3]) p <= 0; else if (ce[3]) p <= pipeline;
    end
endmodule

// Which bits of a 36-bit word a port of the block RAM reaches. Below 9 bits, each byte's ninth is left out.
module ram_port #(WIDTH = 18) (input [13:0] address, input write, output [5:0] offset, output [35:0] written);
    localparam [35:0] ALL = ~36'd0 >> 36 - WIDTH;
    wire [4:0] first = address[4:0] & ~((WIDTH < 9 ? WIDTH : WIDTH / 9 * 8) - 1);
    wire [35:0] bytes = {{9{address[3]}}, {9{address[2]}}, {9{address[1]}}, {9{address[0]}}};
    assign offset = first + first[4:3];
    assign written = write ? (WIDTH < 18 ? ALL : ALL & bytes) << offset : 0;
endmodule

// DP16KD. What the chip leaves undefined, such as a bit that is read while the other port writes it, comes out
// inverted.
module ram #(
    WIDTH_A = 18, WIDTH_B = 18, WRITEMODE_A = "NORMAL", WRITEMODE_B = "NORMAL",
    REGMODE_A = "NOREG", REGMODE_B = "NOREG", CONTENTS = ""
) (
    input clk_a, ce_a, oce_a, we_a, rst_a, clk_b, ce_b, oce_b, we_b, rst_b,
    input [13:0] address_a, address_b,
    input [17:0] in_a, in_b,
    output [17:0] out_a, out_b
);
    reg [35:0] words [0:511];
    initial if (CONTENTS != "") $readmemh(CONTENTS, words);

    wire [8:0] word_a = address_a[13:5], word_b = address_b[13:5];
    wire [5:0] offset_a, offset_b;
    wire [35:0] written_a, written_b;
    ram_port #(WIDTH_A) a(address_a, ce_a & we_a, offset_a, written_a);
    ram_port #(WIDTH_B) b(address_b, ce_b & we_b, offset_b, written_b);
    wire [35:0] own_a = WRITEMODE_A == "READBEFOREWRITE" ? 0 : written_a;
    wire [35:0] own_b = WRITEMODE_B == "READBEFOREWRITE" ? 0 : written_b;

    reg [35:0] read_a, read_b;
    always @(posedge clk_a) if (ce_a) begin
        read_a <= rst_a ? 0 : (words[word_a] ^ (own_a | (word_a == word_b ? written_b : 0))) >> offset_a;
        if (we_a && WRITEMODE_A == "WRITETHROUGH") read_a <= in_a;
        if (we_a) words[word_a] <= words[word_a] & ~written_a | {in_b, in_a} << offset_a & written_a;
    end
    always @(posedge clk_b) if (ce_b) begin
        read_b <= rst_b ? 0 : (words[word_b] ^ (own_b | (word_a == word_b ? written_a : 0))) >> offset_b;
        if (we_b && WRITEMODE_B == "WRITETHROUGH") read_b <= in_b;
        if (we_b) words[word_b] <= words[word_b] & ~written_b | 36'(in_b) << offset_b & written_b;
        if (written_a != 0 && written_b != 0 && word_a == word_b) $fatal(1, "Both ports write one word");
    end

    reg [35:0] later_a, later_b;
    always @(posedge clk_a) if (oce_a) later_a <= rst_a ? 0 : read_a;
    always @(posedge clk_b) if (oce_b) later_b <= rst_b ? 0 : read_b;
    wire [35:0] data_a = REGMODE_A == "OUTREG" ? later_a : read_a;
    wire [35:0] data_b = REGMODE_B == "OUTREG" ? later_b : read_b;
    assign {out_b, out_a} = WIDTH_B == 36 ? data_b : {data_b[17:0], data_a[17:0]};
endmodule

// A PLL's LOCK. Its clocks come from the harness.
module pll_lock(input clk, rst, output locked);
    reg [7:0] count = 0;
    always @(posedge clk or posedge rst) if (rst) count <= 0; else if (!locked) count <= count + 1;
    assign locked = count[7];
endmodule

// ODDRX1F, without its latency.
module double_rate(input clk, d0, d1, output q);
    reg first, second;
    always @(posedge clk) {first, second} <= {d0, d1};
    assign q = clk ? first : second;
endmodule

// ECLKSYNCB.
module clock_stop(input in, stop, output out);
    reg stopped = 0;
    always @(negedge in) stopped <= stop;
    assign out = in & ~stopped;
endmodule

// CLKDIVF, dividing by two.
module clock_half(input in, rst, output reg out);
    always @(posedge in or posedge rst) out <= !rst && !out;
endmodule
