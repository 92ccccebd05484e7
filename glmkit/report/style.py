"""The look of every plot, applied to its own axes and never to matplotlib's settings."""

import textwrap
from functools import cache
from typing import Any

import numpy as np
from matplotlib import colormaps, dates, font_manager, ticker
from matplotlib.colors import LinearSegmentedColormap

from glmkit._util.arrays import Array
from glmkit.tables.text import number

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, ORANGE = COLOURS[:2]
GREY, PALE = "#6B7280", "#D5D9DF"
MARKERS = "os^DvPX"
DASHES = ("-", "--", "-.", ":")
BLUES = LinearSegmentedColormap.from_list("glmkit", ["#E3EFF7", BLUE, "#00324F"])
# What fits along the x axis of a report's plot.
_AXIS_CHARACTERS = 44
_MOST_TICKS = 16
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


def folded(label: object, width: int) -> str:
    """On two or three lines if it is long, so that only a very long label loses its middle."""
    text = short(label, 5 * width // 2)
    return text if len(text) <= width else textwrap.fill(text, width, break_on_hyphens=False)


def level_ticks(ax: Any, levels: Any) -> None:
    """Names along the x axis: tilted if they would touch, and only some if they are many."""
    names = [short(level, 24) for level in levels]
    shown = slice(None, None, -(-len(names) // _MOST_TICKS))
    is_crowded = len(names[shown]) * (max(map(len, names)) + 1) > _AXIS_CHARACTERS
    tilt = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    ax.set_xticks(np.arange(len(names))[shown], names[shown], **tilt, **literal())


def floor_bars(ax: Any, x: Any, sizes: Array, width: Any, least: float) -> None:
    """Grey bars in a strip below what is drawn. No tick goes there, or under `least`."""
    low, high = ax.get_ylim()
    floor = low - 0.14 * (high - low)
    heights = 0.12 * (high - low) * sizes / sizes.max()
    ax.bar(x, heights, width, floor, color=PALE, linewidth=0, rasterized=len(sizes) > 40)
    least = max(low, min(least, high))
    ax.set_yticks([tick for tick in ax.get_yticks() if least <= tick <= high])
    ax.set_ylim(floor, high)


def _space_ticks(axis: Any) -> None:
    """matplotlib counts on labels of three digits, so that longer numbers and dates collide."""
    locator = axis.get_major_locator()
    if isinstance(locator, dates.AutoDateLocator):
        sparser = dates.AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        concise = dates.ConciseDateFormatter(sparser)  # type: ignore[no-untyped-call]
        axis.set(major_locator=sparser, major_formatter=concise)
    elif isinstance(locator, ticker.AutoLocator):
        widest = max(len(f"{tick:.6g}") for tick in locator())
        if widest > 3:
            locator.set_params(nbins=max(3, _AXIS_CHARACTERS // (widest + 2)))


def finish(ax: Any, x: str, y: str, legend: str | None = None) -> Any:
    """Label and trim the axes. With a `legend` title, list the artists that are `keyed`."""
    ax.set_xlabel(folded(x, 48), **literal())
    ax.set_ylabel("\n".join(folded(line, 34) for line in y.split("\n")), **literal())
    _space_ticks(ax.xaxis)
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
            title=short(legend, 52),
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
    is_long = len(_plain(high)) > 5 and axis.axis_name == "x"
    steps = (1,) if span >= 2.5 else (1, 3) if is_long and span > 1.5 else (1, 2, 5)
    axis.set_major_locator(
        ticker.MaxNLocator(5, steps=[1, 2, 5, 10])
        if span < 0.8
        else ticker.LogLocator(subs=steps, numticks=7)
    )
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: _plain(value)))
    axis.set_minor_locator(ticker.NullLocator())


def rounded(value: Any) -> str:
    """A float to four digits, with no trailing zeros. Anything else as it is."""
    return f"{float(number(value)):.10g}" if isinstance(value, float) else str(value)


def _plain(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= value < 1e8 else f"{value:g}"


def cloud(ax: Any, x: Array, y: Array) -> None:
    """Points, or counts in hexagons when there are too many to see. Drawn as a picture."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y = x[known], y[known]
    if len(x) > 5000:
        ax.hexbin(x, y, gridsize=45, bins="log", cmap=BLUES, linewidths=0.1, rasterized=True)
    else:
        size, alpha = (24, 0.85) if len(x) < 60 else (12, 0.5) if len(x) < 1000 else (7, 0.3)
        ax.scatter(x, y, s=size, color=BLUE, alpha=alpha, linewidths=0, rasterized=True)


def footnote(ax: Any, text: str) -> None:
    """Below the label of the x axis."""
    ax.annotate(
        textwrap.fill(text, 60),
        (0.5, 0),
        (0, -3),
        xycoords=ax.xaxis.label,
        textcoords="offset points",
        ha="center",
        va="top",
        fontsize=8.5,
        **literal(),
    )
