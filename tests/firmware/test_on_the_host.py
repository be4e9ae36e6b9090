"""The firmware's image check and the generated C, built for the host with sanitisers."""

import random
import subprocess
from pathlib import Path

import pytest

from litenpu.formats import c_header
from litenpu.formats.protocol import MEANINGS, Status, explain
from litenpu.soc.firmware import SOURCES, write_formats
from tests.soc.kit import classifier, version_1_device_part

FLAGS = ["-O1", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def run_c(folder, sources, *arguments, given=b""):
    write_formats(folder)
    subprocess.run(
        ["gcc", *FLAGS, f"-I{folder}", f"-I{SOURCES}", *sources, "-o", folder / "program"], check=True
    )
    command = [folder / "program", *map(str, arguments)]
    # The leak check needs ptrace, which containers often forbid.
    environment = {"ASAN_OPTIONS": "detect_leaks=0"}
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, env=environment, check=True).stdout


def run_main(folder, header, statements):
    source = folder / "main.c"
    source.write_text(f'#include <stdio.h>\n#include "{header}"\nint main(void) {{ {statements} }}\n')
    return run_c(folder, [source])


@pytest.mark.parametrize("rounds", [100_000, pytest.param(5_000_000, marks=pytest.mark.full)])
def test_an_image_that_passes_the_check_is_safe_to_run(tmp_path, rounds):
    sources = [Path(__file__).with_name("fuzz_image.c"), SOURCES / "image.c"]
    printed = run_c(tmp_path, sources, 1, rounds, given=classifier().image.device)
    counts = dict(map(int, line.split()) for line in printed.splitlines())
    assert counts.keys() == {Status.OK, Status.BAD_IMAGE, Status.WRONG_VERSION, Status.WRONG_CONFIG}
    assert min(counts[Status.OK], counts[Status.BAD_IMAGE]) > rounds / 10


def test_c_lays_out_each_struct_as_python_packs_it(tmp_path):
    rng, statements, expected = random.Random(0), [], b""
    for layout in c_header._LAYOUTS:
        values = {field.name: rng.choice(field.range) for field in layout.fields}
        fields = ", ".join(f".{name} = {value}" for name, value in values.items())
        statements.append(
            f"{{ static struct lnpu_{layout.name} x = {{{fields}}}; fwrite(&x, sizeof x, 1, stdout); }}"
        )
        expected += layout.pack(**values)
    assert run_main(tmp_path, "litenpu_formats.h", "\n".join(statements)) == expected


@pytest.mark.parametrize(
    ("name", "identifier"),
    [("kws", "kws"), ("2 nets-é", "model_2_nets__"), ('*/ "x"\n#error', "model_____x___error")],
)
def test_an_image_becomes_a_c_array_under_any_name(tmp_path, name, identifier):
    image = classifier().image.device
    (tmp_path / "model.h").write_text(c_header.c_array(image, name))
    dump = f"fwrite({identifier}_image, sizeof {identifier}_image, 1, stdout);"
    assert run_main(
        tmp_path, "model.h", f"{dump} putchar({identifier.upper()}_INPUT_BYTES);"
    ) == image + bytes([152])


def test_an_array_of_another_version_does_not_compile(tmp_path, capfd):
    array = c_header.c_array(version_1_device_part(), "model")
    (tmp_path / "model.h").write_text(f'#include "litenpu.h"\n{array}')
    with pytest.raises(subprocess.CalledProcessError):
        run_main(tmp_path, "model.h", "return model_image[0];")
    assert "another format version: compile the model again" in capfd.readouterr().err


def test_every_status_has_a_meaning(tmp_path):
    assert list(MEANINGS) == list(Status)
    printed = run_main(
        tmp_path, "litenpu.h", f"for (int i = 0; i <= {len(Status)}; i++) puts(lnpu_explain(i));"
    )
    assert printed.decode().splitlines() == [*map(explain, Status), "the status is unknown"]
