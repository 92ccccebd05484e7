"""Charts drawn as inline SVG."""

import io
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

from glmkit._util import progress
from glmkit._util.silence import silenced
from glmkit.errors import GlmkitError

# matplotlib's settings belong to the whole process.
_DRAWING = threading.Lock()
_DEFAULTS = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}


@dataclass(frozen=True)
class Picture:
    title: str
    svg: Markup
    caption: str


@dataclass
class Gallery:
    """Draws pictures, and keeps the reasons for any that it cannot draw."""

    drawn: int = 0
    omitted: list[str] = field(default_factory=list)

    def draw(
        self,
        title: str,
        caption: str,
        chart: Callable[..., Any],
        *args: Any,
        size: tuple[float, float] = (4.6, 3.2),
    ) -> Iterator[Picture]:
        progress.step(title)
        self.drawn += 1
        # Text stays text, so the browser's fonts show any script; the user's style stays out.
        settings: Any = {**_DEFAULTS, "svg.fonttype": "none", "svg.hashsalt": f"figure{self.drawn}"}
        with _DRAWING, matplotlib.rc_context(settings), silenced():
            figure, text = Figure(size), io.StringIO()
            try:
                chart(figure.add_subplot(), *args)
            except GlmkitError as error:
                self.omitted.append(f"{title} is not shown. {error}")
                return
            figure.tight_layout(pad=0.4)
            figure.set_layout_engine(None)  # or saving would draw everything twice
            figure.savefig(
                text,
                format="svg",
                dpi=170,
                metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]),
            )
        yield Picture(title, Markup(_inline(text.getvalue())), caption)


def _inline(svg: str) -> str:
    """Without the prolog, the global style and the ids that would repeat on the page."""
    svg = re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], count=1, flags=re.DOTALL)
    svg = re.sub(r"<svg[^>]*?(viewBox=\"[^\"]*\")[^>]*>", r'<svg \1 role="img">', svg, count=1)
    return re.sub(r">\n\s*<", "><", re.sub(r"<g id=\"[^\"]*\"", "<g", svg))
