"""The look of every plot, applied to its own axes and never to matplotlib's settings."""

from functools import cache
from typing import Any

import numpy as np
from matplotlib import colormaps, font_manager, ticker
from matplotlib.colors import LinearSegmentedColormap

from glmkit._util.arrays import Array

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, ORANGE = COLOURS[:2]
GREY, PALE = "#6B7280", "#D5D9DF"
MARKERS = "os^DvPX"
DASHES = ("-", "--", "-.", ":")
BLUES = LinearSegmentedColormap.from_list("glmkit", ["#E3EFF7", BLUE, "#00324F"])
_WIDE_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "PingFang SC",
    "Microsoft YaHei",
    "Arial Unicode MS",
)


def series(at: int) -> dict[str, Any]:
    return {"color": COLOURS[at % len(COLOURS)], "linestyle": DASHES[at % len(DASHES)]}


def shades(count: int) -> list[Any]:
    """A colour for each of several series: from dark to light, once the palette runs out."""
    if count <= len(COLOURS):
        return list(COLOURS[:count])
    return list(colormaps["viridis"](np.linspace(0, 0.92, count)))


@cache
def _fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return ["DejaVu Sans", *[name for name in _WIDE_FONTS if name in installed][:1], "sans-serif"]


def literal() -> dict[str, Any]:
    """Text properties under which $x_1$ stays as typed, and Chinese finds a font."""
    return {"parse_math": False, "usetex": False, "fontfamily": _fonts()}


def short(label: object, most: int = 34) -> str:
    text = str(label)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def finish(ax: Any, x: str, y: str, legend: str | None = None) -> Any:
    """Label and trim the axes. With a `legend` title, list the artists that are `keyed`."""
    ax.set_xlabel(short(x, 56), **literal())
    ax.set_ylabel(short(y, 40), **literal())
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelsize=9)
    for line in ax.lines:
        # An unclipped line with no points claims the figure's corner, and a layout makes room.
        if not len(line.get_xydata()):
            line.set_in_layout(False)
    if legend is not None:
        handles = [artist for artist in ax.get_children() if artist.get_gid() == "keyed"]
        names = [short(handle.get_label(), 26) for handle in handles]
        box = ax.legend(
            handles,
            [" " * len(name) for name in names],
            title=short(legend, 26),
            fontsize=8.5,
            title_fontsize=8.5,
            frameon=False,
            borderaxespad=0,
            columnspacing=1.2,
            loc="lower center",
            bbox_to_anchor=(0.5, 1),  # above the axes, where it hides nothing
            ncols=max(1, 52 // (7 + max(map(len, names), default=0))),
        )
        for text, name in zip(box.get_texts(), names, strict=True):
            text.set_text(name)
        for text in (*box.get_texts(), box.get_title()):
            text.set(**literal())
    return ax


def keyed(label: object) -> dict[str, str]:
    """Mark an artist for the legend. Unlike matplotlib's own rule, this keeps "_label"."""
    return {"label": str(label), "gid": "keyed"}


def log_axis(axis: Any, low: float, high: float) -> None:
    """Plain numbers on a logarithmic axis."""
    span = np.log10(high / low)
    steps = (1, 2, 5) if span < 2.5 else (1,)
    axis.set_major_locator(
        ticker.MaxNLocator(5, steps=[1, 2, 5, 10])
        if span < 0.8
        else ticker.LogLocator(subs=steps, numticks=7)
    )
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(ticker.NullLocator())


def cloud(ax: Any, x: Array, y: Array) -> None:
    """Points, or counts in hexagons when there are too many to see. Drawn as a picture."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y = x[known], y[known]
    if len(x) > 5000:
        ax.hexbin(x, y, gridsize=45, bins="log", cmap=BLUES, linewidths=0.1, rasterized=True)
    else:
        size, alpha = (24, 0.85) if len(x) < 60 else (12, 0.5) if len(x) < 1000 else (7, 0.3)
        ax.scatter(x, y, s=size, color=BLUE, alpha=alpha, linewidths=0, rasterized=True)
