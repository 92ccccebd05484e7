"""Cells and notes as LaTeX, in which users' text stays text."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from glmkit.tables.cells import Cells
from glmkit.tables.styler import in_full
from glmkit.tables.text import one_line

_GREEK = (
    "αalpha βbeta γgamma δdelta εvarepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu νnu ξxi "
    "πpi ρrho σsigma τtau υupsilon φphi χchi ψpsi ωomega "
    "ΓGamma ΔDelta ΘTheta ΛLambda ΞXi ΠPi ΣSigma ΦPhi ΨPsi ΩOmega"
)
_SIGNS = "≠neq ≤leq ≥geq ≈approx ∞infty √surd ×times ·cdot ±pm"
# pdfLaTeX stops at a character that it has no glyph for. Styler's own escapes leave those alone,
# and also <, > and |, which the default font prints as other signs.
_ESCAPES = str.maketrans(
    {
        **{char: f"\\{char}" for char in "&%$#_{}"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"},
        **{"*": "{*}", "−": "$-$", "`": r"\textasciigrave{}", "′": "$'$", "″": "$''$"},
        **{word[0]: f"$\\{word[1:]}$" for word in f"{_GREEK} {_SIGNS}".split()},
        **{char: f"$_{digit}$" for digit, char in enumerate("₀₁₂₃₄₅₆₇₈₉")},
        **{char: f"$^{digit}$" for digit, char in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    }
)
_END_OF_FLOAT = "\\end{table}\n"


def as_latex(text: str) -> str:
    return one_line(text).translate(_ESCAPES)


def with_notes(table: str, notes: Iterable[str]) -> str:
    """The notes, which are LaTeX already, go inside the float if there is one."""
    below = "".join(f"\\par\\noindent{{\\footnotesize {note}\\par}}\n" for note in notes)
    end = _END_OF_FLOAT if table.endswith(_END_OF_FLOAT) else ""
    return table.removesuffix(end) + below + end


@dataclass(frozen=True)
class Latex:
    """How to set a table in LaTeX. The names and meanings are pandas'."""

    caption: str | tuple[str, str] | None = None
    label: str | None = None
    position: str | None = None
    column_format: str | None = None
    longtable: bool | None = False
    bold_rows: bool = False
    escape: bool | None = True

    def render(self, cells: Cells, notes: Iterable[str]) -> str:
        """The table for the booktabs package, and its notes."""
        frame = pd.DataFrame(cells.rows, columns=range(len(cells.is_text)), dtype=object)
        styled = frame.style.hide().format(self._text)
        if self.bold_rows:
            labels = frame.columns[: cells.n_labels]
            styled.format(lambda text: rf"\textbf{{{self._text(text)}}}", subset=labels)
        if (head := cells.head) is None:
            styled.hide(axis=1)
        else:
            styled.format_index(lambda at: self._text(head[at]), axis=1)
        caption = self.caption
        if isinstance(caption, tuple):
            caption = self._text(caption[0]), self._text(caption[1])
        elif caption:
            caption = self._text(caption)
        alignment = "".join("l" if text else "r" for text in cells.is_text)
        with in_full():
            table = styled.to_latex(
                column_format=self.column_format or alignment,
                position=self.position or None,
                label=self.label or None,
                caption=caption,
                hrules=True,
                environment="longtable" if self.longtable else None,
            )
        table = table.replace("\\toprule\n\\midrule\n", "\\toprule\n")
        return with_notes(table, map(as_latex, notes))

    def _text(self, text: str) -> str:
        return text if self.escape is False else as_latex(text)
