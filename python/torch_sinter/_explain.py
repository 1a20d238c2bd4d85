"""torch.sinter.explain: what a block of code became on the device."""

import contextlib
import html
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from torch_sinter._library import call

_COLOURS = {"matmul": "#2a6fbb", "library": "#2a6fbb", "attention": "#7a4fb5", "attention_backward": "#7a4fb5"}
_TITLES = ("", "Kernel", "Target", "Time, us", "GB/s", "GFLOP/s", "Ops")


@dataclass(frozen=True)
class Kernel:
    """One launch. `flops` counts its matrix products alone."""

    builder: str
    ops: str
    target: str
    seconds: float
    bytes: int
    flops: int


@dataclass(frozen=True)
class Interruption:
    """A fallback, or a read that cut the tape. The kernels that a read ran follow it."""

    kind: str
    op: str
    place: str

    def __str__(self) -> str:
        return " ".join(filter(None, (self.kind, self.op, self.place)))


@dataclass
class Explanation:
    """Empty until its block has ended."""

    events: list[Kernel | Interruption] = field(default_factory=list)

    @property
    def kernels(self) -> list[Kernel]:
        return [event for event in self.events if isinstance(event, Kernel)]

    @property
    def reads(self) -> list[Interruption]:
        return [event for event in self.events if isinstance(event, Interruption) and event.kind == "read"]

    @property
    def fallbacks(self) -> list[Interruption]:
        return [event for event in self.events if isinstance(event, Interruption) and event.kind == "fallback"]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the picture as an HTML file."""
        page = f'<!doctype html><meta charset="utf-8"><title>Sinter</title>{self._repr_html_()}\n'
        Path(path).write_text(page, encoding="utf-8")

    def __repr__(self) -> str:
        def line(*cells: str) -> str:
            return "{:>4}  {:18}  {:6}  {:>9}  {:>6}  {:>7}  {}".format(*cells)

        rows = (line(*cells) if cells else str(event) for event, cells in self._rows())
        return "\n".join([line(*_TITLES), *rows, self._totals()])

    def _repr_html_(self) -> str:
        longest = max((kernel.seconds for kernel in self.kernels), default=0) or 1
        rows = ["<th></th>" + "".join(f'<th style="text-align:left">{title}</th>' for title in _TITLES)]
        for event, cells in self._rows():
            if isinstance(event, Interruption):
                rows.append(f'<td colspan="8" style="text-align:left;color:#c33">{html.escape(str(event))}</td>')
                continue
            width, colour = 1 + 200 * event.seconds / longest, _COLOURS.get(event.builder, "#d98a1f")
            bar = f'<td><div style="width:{width:.0f}px;height:1em;background:{colour}"></div></td>'
            rows.append(bar + "".join(f'<td style="text-align:left">{html.escape(cell)}</td>' for cell in cells))
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        return f'<div style="font:13px sans-serif"><p>{self._totals()}</p><table cellpadding="3">{table}</table></div>'

    def _rows(self) -> Iterator[tuple[Kernel | Interruption, tuple[str, ...]]]:
        number = 0
        for event in self.events:
            if isinstance(event, Interruption):
                yield event, ()
                continue
            number += 1
            rates = (
                f"{x / event.seconds / 1e9:.1f}" if x and event.seconds else "" for x in (event.bytes, event.flops)
            )
            yield event, (str(number), event.builder, event.target, f"{event.seconds * 1e6:.1f}", *rates, event.ops)

    def _totals(self) -> str:
        milliseconds = 1e3 * sum(kernel.seconds for kernel in self.kernels)
        interruptions = f"reads: {len(self.reads)}; fallbacks: {len(self.fallbacks)}"
        return f"kernels: {len(self.kernels)}, in {milliseconds:.3f} ms; {interruptions}"


def _event(kind: str, *fields: str) -> Kernel | Interruption:
    if kind != "kernel":
        return Interruption(kind, fields[0], fields[1].strip())
    builder, ops, target, seconds, size, flops = fields
    return Kernel(builder, ops or "copy", target, float(seconds), int(size), int(flops))


@contextlib.contextmanager
def explain() -> Iterator[Explanation]:
    """Logs the block's kernels, fallbacks and reads. Earlier work is run first, and the block's own at its end."""
    explanation = Explanation()
    call("synchronize")
    call("begin_explaining")
    try:
        yield explanation
    finally:
        inside = call("end_explaining")
    # This last read is not the user's, and is left out.
    call("begin_explaining")
    try:
        call("synchronize")
    finally:
        rest = call("end_explaining").split("\x1e")[1:]
    explanation.events = [_event(*record.split("\x1f")) for record in (*inside.split("\x1e"), *rest) if record]
