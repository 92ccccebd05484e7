"""Run every example in this folder, and write an index of their reports."""

import html
import runpy
from pathlib import Path

FOLDER = Path(__file__).parent
PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>glmkit example reports</title>
<style>body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 46rem; margin: 2.5rem auto;
padding: 0 1rem; color: #1c2430 }} li {{ margin: .7rem 0 }} a {{ color: #0063a0 }}</style></head>
<body><h1>glmkit example reports</h1><ul>
{items}
</ul></body></html>
"""

items = []
for script in sorted(set(FOLDER.glob("*.py")) - {FOLDER / "build.py"}):
    kind, _, subject = html.escape(runpy.run_path(str(script))["__doc__"]).partition(": ")
    links = f'<a href="{script.stem}.html">{kind}</a>: {subject}'
    items.append(f'<li>{links} <a href="{script.name}">Script</a></li>')
    print(f"Wrote {script.stem}.html")
(FOLDER / "index.html").write_text(PAGE.format(items="\n".join(items)), encoding="utf-8")
