"""One answer of `litenpu run`, as JSON and as text."""

from collections.abc import Iterator, Sequence
from typing import Any

from litenpu.answers.classes import gives_class, real_values
from litenpu.answers.drawing import name_of
from litenpu.answers.masks import regions
from litenpu.client.answers import Answer
from litenpu.graph import Graph

TOP_CLASSES = 5
SHOWN_BOXES = 20

Record = dict[str, Any]


def as_record(answer: Answer, names: Sequence[str]) -> Record:
    def named(number: int) -> Record:
        return {"class": number} | ({"name": names[number]} if 0 <= number < len(names) else {})

    is_decoded = answer.boxes is not None or answer.mask is not None
    record: Record = {"class": answer.class_id} if is_decoded else named(answer.class_id)
    record |= {"cycles": answer.result.cycles, "warm": answer.result.warm}
    record["wall_seconds"] = sum(step.wall_seconds for step in answer.steps)
    if top := sorted(enumerate(answer.scores), key=lambda pair: -pair[1])[:TOP_CLASSES]:
        record["top"] = [named(number) | {"score": score} for number, score in top]
    if answer.boxes is not None:
        record["boxes"] = [{"box": b.box, **named(b.class_id), "score": b.score} for b in answer.boxes]
    if answer.mask is not None:
        record["mask"] = [
            {"box": r.box, **named(r.class_id), "pixels": r.pixels, "share": r.pixels / answer.mask.size}
            for r in regions(answer.mask)
        ]
    if answer.peak is not None:
        step = next(number for number, each in enumerate(answer.steps) if each is answer.result)
        record |= {"peak": answer.peak, "peak_seconds": answer.peak_seconds}
        record |= {"peak_step": step, "steps": len(answer.steps)}
    return record


def as_lines(
    record: Record, answer: Answer, graph: Graph, names: Sequence[str], cycles: str
) -> Iterator[str]:
    """The first line is the summary."""

    def row(figure: str, item: Record) -> str:
        place = " at ({:.0f}, {:.0f})..({:.0f}, {:.0f})".format(*item["box"]) if "box" in item else ""
        return f"  {figure:>9}  {name_of(item['class'], names)}{place}"

    if "boxes" in record:
        count = len(record["boxes"])
        yield f"{count} {'box' if count == 1 else 'boxes'}, {cycles}"
        yield from (row(f"{box['score']:.4f}", box) for box in record["boxes"][:SHOWN_BOXES])
        if count > SHOWN_BOXES:
            yield f"  and {count - SHOWN_BOXES} more, which --json lists"
        return
    if "mask" in record:
        yield cycles
        yield from (row(f"{region['share']:.1%}", region) for region in record["mask"])
        return

    outputs, summary = answer.result.outputs, []
    if answer.scores or outputs[0].size == 1:
        summary.append(f"class {answer.class_id}" + (f" ({record['name']})" if "name" in record else ""))
    if "peak" in record:
        when = (
            f"step {record['peak_step']}" if answer.peak_seconds is None else f"{answer.peak_seconds:.2f} s"
        )
        summary.append(f"peak {answer.peak:.3f} at {when} ({record['steps']:,} steps)")
    yield ", ".join([*summary, cycles])
    if "peak" not in record or outputs[0].size > 1:
        yield from (row(f"{item['score']:.4f}", item) for item in record.get("top", ()))
    for index in range(1 if answer.scores or gives_class(graph) else 0, len(outputs)):
        values = real_values(outputs, graph, index)
        span = f"{values.item():.6g}" if values.size == 1 else f"{values.min():.6g}..{values.max():.6g}"
        yield f"  output_{index} {values.shape}: {span}"
