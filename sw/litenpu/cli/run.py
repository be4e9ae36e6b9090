"""`litenpu run`."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from litenpu.cli.console import log, plain, print_json, progress
from litenpu.cli.options import (
    OUTPUT_FILE,
    PATH,
    ModelOptions,
    board_options,
    json_option,
    model_options,
    names_option,
    target_option,
)
from litenpu.cli.results import (
    class_names,
    class_of,
    class_scores,
    describe_cycles,
    gives_class,
    real_values,
    warn_of_range,
)
from litenpu.client.debug import read_tensors, verify
from litenpu.client.session import Result, Session, open_session
from litenpu.files import write_atomically
from litenpu.formats.boards import Board
from litenpu.image import Image
from litenpu.inputs.reader import Reader

TOP_CLASSES = 5


@click.command("run")
@model_options()
@click.argument("inputs", metavar="INPUT...", type=PATH, nargs=-1, required=True)
@target_option
@board_options
@names_option
@click.option("--output", "-o", type=OUTPUT_FILE, help="Save output_0, output_1, ... in a .npz.")
@json_option
@click.option("--verify", "must_verify", is_flag=True, help="Compare each layer with the emulator.")
@click.option("--dump", type=OUTPUT_FILE, help="Compile without fusion, and save each layer in a .npz.")
@click.option("--trace", type=OUTPUT_FILE, help="Save the simulator's waveform, for GTKWave.")
def command(
    model: ModelOptions,
    inputs: tuple[Path, ...],
    target: str,
    board: Board,
    names: Path | None,
    output: Path | None,
    as_json: bool,
    must_verify: bool,
    dump: Path | None,
    trace: Path | None,
) -> None:
    """Run MODEL (.tflite, .onnx or .lnpu) once for each INPUT.

    An INPUT is a picture, a .npy or a raw .bin, or a .npz for a model with several inputs. An array of the
    model's own type is used as it is, and a float array is quantised.

    \b
    Examples:
      litenpu run kws.tflite yes.npy no.npy --output scores.npz
      litenpu run net.onnx cat.jpg --calibrate photos/ --names labels.txt
      litenpu run kws.tflite yes.npy --target lab-pc:1234 --verify
    """
    source = model.prepare()
    reader = Reader(source.graph.inputs, model.pixels)
    samples = [reader.read(path) for path in inputs]
    labels = class_names(names, source.graph)
    if dump:
        log.info("Compiling without fusion, so that every layer's output is kept; cycles will be higher.")

    results, tensors = [], []
    with open_session(source, target, board, fuse=not dump, trace=trace) as session:
        for index in progress(range(len(inputs)), "Running"):
            warn_of_range(inputs[index], samples[index], session.image)
            results.append(session.run(samples[index]))
            if dump:
                tensors.append(read_tensors(session))
        if must_verify:
            for index in progress(range(len(inputs)), "Verifying"):
                verify(session, samples[index], results[index])
            log.info("Verified: all %d layers equal the emulator.", len(session.image.layers))

    if output:
        _save_stacked(output, [{f"output_{i}": each for i, each in enumerate(r.outputs)} for r in results])
    if dump:
        _save_stacked(dump, tensors)
    if as_json:
        records = [_record(*pair, session.image, labels) for pair in zip(inputs, results, strict=True)]
        print_json({"target": target, "results": records})
    else:
        for path, result in zip(inputs, results, strict=True):
            _show(path, result, session, labels)


def _save_stacked(path: Path, runs: Sequence[Mapping[str, NDArray[Any]]]) -> None:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:  # np.savez reserves some names that a layer may have.
        for name in runs[0]:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.stack([run[name] for run in runs]))
    write_atomically(path, file.getvalue())


def _top(result: Result, image: Image) -> list[tuple[int, float]]:
    return sorted(enumerate(class_scores(result, image)), key=lambda pair: -pair[1])[:TOP_CLASSES]


def _record(path: Path, result: Result, image: Image, names: Sequence[str]) -> dict[str, Any]:
    number = class_of(result, image)
    record = {"input": str(path), "class": number, "cycles": result.cycles, "warm": result.warm}
    if number < len(names):
        record["name"] = names[number]
    if top := _top(result, image):
        record["top"] = [
            {"class": index, "score": score} | ({"name": names[index]} if names else {})
            for index, score in top
        ]
    return record


def _show(path: Path, result: Result, session: Session, names: Sequence[str]) -> None:
    image, top = session.image, _top(result, session.image)
    cycles = describe_cycles(result, session.device.board.array_mhz)
    if top or result.outputs[0].size == 1:
        number = class_of(result, image)
        name = f" ({names[number]})" if number < len(names) else ""
        click.echo(plain(f"{path}: class {number}{name}, {cycles}"))
    else:
        click.echo(plain(f"{path}: {cycles}"))
    for index, score in top:
        click.echo(plain(f"  {score:9.4f}  {names[index] if names else f'class {index}'}"))
    for index in range(1 if top or gives_class(image.graph) else 0, len(result.outputs)):
        values = real_values(result, image, index)
        span = f"{values.item():.6g}" if values.size == 1 else f"{values.min():.6g}..{values.max():.6g}"
        click.echo(f"  output_{index} {values.shape}: {span}")
