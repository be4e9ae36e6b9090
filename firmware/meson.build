# Builds the driver library and firmware.bin for one SoC. litenpu.soc.firmware writes the cross file.
project('litenpu', 'c', default_options: [
  'c_std=gnu11', 'optimization=2', 'debug=false', 'warning_level=2', 'werror=true', 'b_staticpic=false',
])

headers = get_option('headers')
litex = get_option('litex')
cpu = get_option('cpu')

add_project_arguments('-ffreestanding', '-ffunction-sections', '-fdata-sections', language: 'c')
# LiteX's headers wrap those of the same name in the CPU's folder.
foreach folder : [headers, litex / 'include', cpu, litex]
  add_project_arguments('-isystem', folder, language: 'c')
endforeach
includes = include_directories('.', 'runtime')

driver = static_library('litenpu', 'litenpu.c', 'image.c', 'kernels.c', include_directories: includes)

# LiteX's own code brings up and tests the DRAM. It is not written for -Wextra.
litex_library = static_library(
  'litex',
  litex / 'liblitedram/sdram.c',
  litex / 'liblitedram/accessors.c',
  litex / 'libbase/memtest.c',
  litex / 'libbase/system.c',
  include_directories: includes,
  override_options: ['optimization=s', 'warning_level=0', 'werror=false'],
)

program = get_option('program')
elf = executable(
  'firmware.elf',
  cpu / 'crt0.S',
  'runtime/runtime.c',
  program.length() > 0 ? program : ['server.c', 'slots.c'],
  include_directories: includes,
  link_with: [driver, litex_library],
  link_args: [
    '-nostdlib', '-Wl,--gc-sections', '-L' + headers,
    '-T', meson.current_source_dir() / 'runtime/rom.ld', '-lgcc',
  ],
)

custom_target(
  'firmware.bin',
  input: elf,
  output: 'firmware.bin',
  command: [find_program('objcopy'), '-O', 'binary', '@INPUT@', '@OUTPUT@'],
  build_by_default: true,
)
