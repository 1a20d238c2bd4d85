"""Draws each workload's speed-up as a bar, in text or as an SVG picture."""

import html
import math

_TEXT_WIDTH = 48
_ROW, _LEFT, _TOP, _LENGTH = 24, 150, 44, 480


def as_text(speedups: dict[str, float]) -> str:
    """A `|` marks where PyTorch is."""
    scale = _TEXT_WIDTH / max(1, *speedups.values())
    mark = round(scale)
    lines = []
    for name, speedup in speedups.items():
        bar = ("#" * round(speedup * scale)).ljust(mark)
        lines.append(f"{name:20}{bar[:mark]}|{bar[mark:]} {speedup:.2f}x")
    return "\n".join(lines)


def as_svg(speedups: dict[str, float], title: str) -> str:
    most = math.ceil(max(2, *speedups.values()))
    scale, bottom = _LENGTH / most, _TOP + _ROW * len(speedups)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_LEFT + _LENGTH + 70}" height="{bottom + 30}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="12" y="24" font-weight="bold">{html.escape(title)}</text>',
    ]
    for row, (name, speedup) in enumerate(speedups.items()):
        y, length = _TOP + _ROW * row, speedup * scale
        color = "#d9622b" if speedup >= 1 else "#999"
        parts += [
            f'<text x="{_LEFT - 8}" y="{y + 14}" text-anchor="end">{html.escape(name)}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{length:.0f}" height="18" fill="{color}"/>',
            f'<text x="{_LEFT + length + 6:.0f}" y="{y + 14}">{speedup:.2f}x</text>',
        ]
    parts += [
        f'<path d="M{_LEFT + scale:.0f} {_TOP - 6}V{bottom + 4}" stroke="black"/>',
        f'<text x="{_LEFT + scale:.0f}" y="{bottom + 19}" text-anchor="middle">PyTorch</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)
