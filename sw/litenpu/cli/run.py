"""`litenpu run`."""

import io
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from litenpu.answers.boxes import IOU, MAX_BOXES, MIN_SCORE, Limits
from litenpu.cli.answers import as_lines, as_record
from litenpu.cli.console import log, plain, print_json, progress
from litenpu.cli.drawings import drawing_paths, save_drawing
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
from litenpu.cli.results import describe_cycles, warn_of_range
from litenpu.client.answers import DECODERS, Decoder
from litenpu.client.debug import read_tensors, verify
from litenpu.client.session import Result, Session, open_session
from litenpu.errors import InputError
from litenpu.files import write_atomically
from litenpu.formats.boards import Board
from litenpu.inputs.reader import Reader, Reading, Sample

Arrays = Mapping[str, NDArray[Any]]


@click.command("run")
@model_options()
@click.argument("inputs", metavar="INPUT...", type=PATH, nargs=-1, required=True)
@target_option
@board_options
@names_option
@click.option("--decode", type=click.Choice(DECODERS), help="Read the output as boxes or as a mask.")
@click.option("--min-score", type=float, help=f"Of a box ({MIN_SCORE}), or of a mask's one class (0.5).")
@click.option("--iou", type=float, help=f"The overlap above which a box hides a worse one ({IOU}).")
@click.option("--max-boxes", type=int, help=f"The most boxes a picture ({MAX_BOXES}).")
@click.option("--draw", type=PATH, metavar="FOLDER", help="Save each picture with its boxes, mask or class.")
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
    decode: str | None,
    min_score: float | None,
    iou: float | None,
    max_boxes: int | None,
    draw: Path | None,
    output: Path | None,
    as_json: bool,
    must_verify: bool,
    dump: Path | None,
    trace: Path | None,
) -> None:
    """Run MODEL (.tflite, .onnx or .lnpu) on each INPUT.

    An INPUT is a picture, a recording, a .npy or a raw .bin, or a .npz for a model with several inputs. An
    array of the model's own type is used as it is, and a float array is quantised. If the model keeps state,
    the INPUTs are consecutive steps, except that each recording starts afresh.

    \b
    Examples:
      litenpu run kws.tflite yes.npy no.npy --output scores.npz
      litenpu run net.onnx cat.jpg --calibrate photos/ --names labels.txt
      litenpu run yolo.tflite street.jpg --decode yolo --draw found/
      litenpu run wake.tflite hello.wav --features micro
      litenpu run kws.tflite yes.npy --target lab-pc:1234 --verify
    """
    limits = Limits(min_score, iou, max_boxes)
    source = model.prepare()
    readings = list(map(Reader.of(source.graph, model.pixels, model.features).open, inputs))
    decoder = Decoder(source.graph, decode, limits)
    labels = decoder.names(names) if names else []
    drawings = _plan_drawings(draw, inputs, readings, decoder) if draw else []
    if dump:
        log.info("Compiling without fusion, so that every layer's output is kept; cycles will be higher.")

    with open_session(source, target, board, fuse=not dump, trace=trace) as session:
        for path, reading in zip(inputs, readings, strict=True):
            warn_of_range(path, reading.steps, session.image)
        results, tensors = _run(session, readings, must_verify, must_dump=bool(dump))
    if dump:
        _save(dump, _stacked(tensors))

    records, masks = [], {}
    for index, path in enumerate(inputs):
        answer = decoder.answer(readings[index], results[index])
        records.append({"input": str(path), **as_record(answer, labels)})
        if output and answer.mask is not None:
            masks[f"mask_{index}"] = answer.mask
        if drawings:
            save_drawing(drawings[index], answer.draw(labels))
            records[-1]["drawing"] = str(drawings[index])
        if not as_json:
            cycles = describe_cycles(answer.result, session.device.board.array_mhz)
            summary, *lines = as_lines(records[-1], answer, source.graph, labels, cycles)
            drawn = [f"  drawn in {drawings[index]}"] if drawings else []
            click.echo("\n".join(map(plain, [f"{path}: {summary}", *lines, *drawn])))
    if output:
        steps = [{f"output_{i}": a for i, a in enumerate(r.outputs)} for each in results for r in each]
        _save(output, {**_stacked(steps), **masks})
    if as_json:
        print_json({"target": target, "results": records, **source.verdict()})


def _plan_drawings(
    folder: Path, inputs: Sequence[Path], readings: Sequence[Reading], decoder: Decoder
) -> list[Path]:
    if not decoder.can_draw:
        raise InputError("The model gives no class to draw; pass --decode yolo or --decode mask.")
    for path, reading in zip(inputs, readings, strict=True):
        if reading.picture is None:
            raise InputError(f"{path} is no picture to draw on; give a picture, or leave out --draw.")
    return drawing_paths(folder, inputs)


def _run(
    session: Session, readings: Sequence[Reading], must_verify: bool, *, must_dump: bool
) -> tuple[list[list[Result]], list[Arrays]]:
    """Each INPUT's results, and with `must_dump` each step's layers."""
    stretches: list[list[Sample]] = []
    for reading in readings:
        if not stretches or reading.is_recording:
            stretches.append([])
        stretches[-1] += reading.steps
    tensors: list[Arrays] = []

    def steps() -> Iterator[Result]:
        for stretch in stretches:
            session.reset()
            for result in map(session.run, stretch) if must_dump else session.run_many(stretch):
                if must_dump:
                    tensors.append(read_tensors(session))
                yield result

    running = steps()
    done = [next(running) for _ in progress(range(sum(map(len, stretches))), "Running")]
    to_verify, to_share = iter(done), iter(done)
    results = [list(islice(to_share, len(reading.steps))) for reading in readings]
    if must_verify:
        for stretch in stretches:
            verify(session, progress([(sample, next(to_verify)) for sample in stretch], "Verifying"))
        log.info("Verified: all %d layers equal the emulator.", len(session.image.layers))
    return results, tensors


def _stacked(steps: Sequence[Arrays]) -> Arrays:
    return {name: np.stack([step[name] for step in steps]) for name in steps[0]}


def _save(path: Path, arrays: Arrays) -> None:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:  # np.savez reserves some names that a layer may have.
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    write_atomically(path, file.getvalue())
