"""`litenpu eval`."""

import statistics
from pathlib import Path

import click

from litenpu.answers.boxes import Limits
from litenpu.answers.classes import class_count, has_one_score, real_values
from litenpu.cli.console import log, print_json, progress
from litenpu.cli.options import (
    PATH,
    ModelOptions,
    board_options,
    json_option,
    model_options,
    names_option,
    target_option,
)
from litenpu.cli.results import warn_of_range
from litenpu.client.answers import Decoder
from litenpu.client.session import open_session
from litenpu.errors import InputError
from litenpu.formats.boards import Board
from litenpu.graph import Graph
from litenpu.inputs.classes import labelled_files
from litenpu.inputs.datasets import Dataset, of_files, open_dataset
from litenpu.inputs.folders import scan
from litenpu.inputs.labels import read_labels
from litenpu.inputs.names import read_names
from litenpu.inputs.reader import Reader, Reading


@click.command("eval")
@model_options()
@click.option("--images", type=PATH, required=True, help="An IDX, .npy or .bin file, or a folder.")
@click.option("--labels", type=PATH, metavar="FILE", help="Each sample's class, as text, .npy or IDX.")
@names_option
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Use only the first N samples.")
@target_option
@board_options
@json_option
def command(
    model: ModelOptions,
    images: Path,
    labels: Path | None,
    names: Path | None,
    limit: int | None,
    target: str,
    board: Board,
    as_json: bool,
) -> None:
    """Measure the top-1 accuracy of MODEL. One with state starts afresh for each sample.

    \b
    Examples:
      litenpu eval lenet5.tflite --images digits.idx.gz --labels labels.idx.gz --limit 100
      litenpu eval net.onnx --calibrate train/ --images test/ --target emulator
    """
    source = model.prepare()
    reader = Reader.of(source.graph, model.pixels, model.features)
    dataset, expected = _open(images, labels, names, source.graph, reader)
    expected = expected[:limit]
    decoder = Decoder(source.graph, None, Limits())

    def read(index: int) -> Reading:
        return reader.open(dataset.files[index]) if dataset.files else Reading([dataset.sample(index)])

    read(0)  # Samples of the wrong shape are refused before a simulator is built.

    correct, has_warned, gives_probabilities = 0, False, True
    cycles: list[int] = []
    wall_seconds = 0.0
    with open_session(source, target, board) as session:
        running = session.run_readings(map(read, range(len(expected))))
        for index in progress(range(len(expected)), "Evaluating"):
            reading, results = next(running)
            has_warned = has_warned or warn_of_range(dataset.name(index), reading.steps, session.image)
            answer = decoder.answer(reading, results)
            correct += answer.class_id == expected[index]
            if has_one_score(source.graph):
                gives_probabilities &= (
                    -0.01 <= real_values(answer.result.outputs, source.graph).item() <= 1.01
                )
            cycles += [step.cycles for step in answer.steps if step.cycles is not None and step.warm]
            wall_seconds += sum(step.wall_seconds for step in answer.steps)

    if not gives_probabilities:
        log.warning(
            "The model's one score goes outside 0..1, yet counts as class 1 above 0.5; "
            "if it is a logit, end the model with a sigmoid."
        )
    count = len(expected)
    typical = statistics.median_low(cycles) if cycles else None
    if as_json:
        print_json(
            {
                "count": count,
                "accuracy": correct / count,
                "correct": correct,
                "target": target,
                "cycles": typical,
                "wall_seconds": wall_seconds,
                **source.verdict(),
            }
        )
    else:
        speed = f", in a median of {typical:,} warm cycles" if typical else ""
        click.echo(f"Accuracy {correct / count:.2%}: {correct:,} of {count:,} right on {target}{speed}")


def _open(
    images: Path, labels: Path | None, names: Path | None, graph: Graph, reader: Reader
) -> tuple[Dataset, list[int]]:
    """The samples, and the class of each."""
    classes = class_count(graph)
    words = read_names(names, classes) if names else []
    lists = [path for path in (labels, names) if path]
    if labels is None and images.is_dir():
        pairs = labelled_files(scan(images, lists, sounds=bool(reader.features)), classes, words)
        dataset, expected = of_files([file for file, _ in pairs], reader), [label for _, label in pairs]
    else:
        dataset = open_dataset(images, reader, lists)
        if labels is None:
            raise InputError(f"{images} holds no labels; pass --labels, or give one folder a class.")
        expected = read_labels(labels, words, dataset.files)
    if len(expected) != dataset.count:
        raise InputError(
            f"{images} has {dataset.count} samples but {labels} {len(expected)} labels; give one for each."
        )
    if max(expected) >= classes:
        raise InputError(
            f"The labels go up to {max(expected)}, but the model has {classes} classes; number them from 0."
        )
    return dataset, expected
