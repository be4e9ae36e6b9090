/* A program that runs from ROM, with the symbols that LiteX's crt0 asks for. */
INCLUDE generated/regions.ld
ENTRY(_start)

SECTIONS
{
    .text : {
        KEEP(*crt0*(.text))
        *(.text .text.*)
        *(.rodata .rodata.* .srodata .srodata.*)
        . = ALIGN(8);
    } > rom

    .data : {
        _fdata = .;
        *(.data .data.* .sdata .sdata.*)
        . = ALIGN(8);
        _edata = .;
    } > sram AT > rom
    _fdata_rom = LOADADDR(.data);

    .bss (NOLOAD) : {
        _fbss = .;
        *(.bss .bss.* .sbss .sbss.* COMMON)
        . = ALIGN(8);
        _ebss = .;
    } > sram

    /* Buffers that the DMA can reach. They are not cleared. */
    .dram (NOLOAD) : { *(.dram) } > main_ram

    /DISCARD/ : { *(.eh_frame .comment) }
}

_fstack = ORIGIN(sram) + LENGTH(sram);
ASSERT(_fstack - _ebss >= 1024, "less than 1 KB of SRAM is left for the stack")
