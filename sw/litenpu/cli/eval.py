"""`litenpu eval`."""

import statistics
from pathlib import Path

import click

from litenpu.cli.console import print_json, progress
from litenpu.cli.options import (
    PATH,
    ModelOptions,
    board_options,
    json_option,
    model_options,
    names_option,
    target_option,
)
from litenpu.cli.results import class_names, class_of, gives_class, real_values, warn_of_range
from litenpu.errors import InputError
from litenpu.formats.boards import Board
from litenpu.graph import Graph
from litenpu.image import Image
from litenpu.inputs.datasets import Dataset, open_classes, open_dataset, read_labels
from litenpu.inputs.reader import Reader
from litenpu.session import Result, open_session


@click.command("eval")
@model_options()
@click.option("--images", type=PATH, required=True, help="An IDX or .npy file, or one folder a class.")
@click.option("--labels", type=PATH, metavar="FILE", help="Class numbers, as an IDX or .npy file.")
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
    """Measure the top-1 accuracy of MODEL.

    \b
    Examples:
      litenpu eval lenet5.tflite --images digits.idx.gz --labels labels.idx.gz --limit 100
      litenpu eval net.onnx --calibrate train/ --images test/ --target emulator
    """
    source = model.prepare()
    reader = Reader(source.graph.inputs, model.pixels)
    dataset, expected = _open(images, labels, class_names(names, source.graph), reader)
    expected = expected[:limit]
    _check_classes(expected, source.graph)
    dataset.sample(0)  # Samples of the wrong shape are refused before a simulator is built.

    correct, cycles, has_warned = 0, [], False
    with open_session(source, target, board) as session:
        for index in progress(range(len(expected)), "Evaluating"):
            sample = dataset.sample(index)
            has_warned = has_warned or warn_of_range(dataset.name(index), sample, session.image)
            result = session.run(sample)
            correct += _predicted(result, session.image) == expected[index]
            if result.cycles is not None and result.warm:
                cycles.append(result.cycles)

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
            }
        )
    else:
        speed = f", in a median of {typical:,} warm cycles" if typical else ""
        click.echo(f"Accuracy {correct / count:.2%}: {correct:,} of {count:,} right on {target}{speed}")


def _open(images: Path, labels: Path | None, names: list[str], reader: Reader) -> tuple[Dataset, list[int]]:
    if labels is None and images.is_dir():
        return open_classes(images, reader, names)
    dataset = open_dataset(images, reader)
    if labels is None:
        raise InputError(f"{images} holds no labels; pass --labels, or give one folder a class.")
    expected = read_labels(labels)
    if len(expected) != dataset.count:
        raise InputError(
            f"{images} has {dataset.count} samples but {labels} {len(expected)} labels; give one for each."
        )
    return dataset, expected


def _check_classes(expected: list[int], graph: Graph) -> None:
    classes = max(2, graph.outputs[0].size)
    if not gives_class(graph) and max(expected) >= classes:
        raise InputError(
            f"The labels go up to {max(expected)}, but the model has {classes} classes; number them from 0."
        )


def _predicted(result: Result, image: Image) -> int:
    """A model with a single score gives the probability of class 1."""
    if result.outputs[0].size == 1 and not gives_class(image.graph):
        return int(real_values(result, image).item() > 0.5)
    return class_of(result, image.graph)
