"""How a benchmark hands over its results: it prints them, and `make bench` also stores them for docs/performance.md."""

import json
import os
import platform
import re
from pathlib import Path

from darknet.formats.output_file import write_text


def processor() -> str:
    """Cloud machines often state no model, so the family and the model's number are added."""
    if not (cpuinfo := Path("/proc/cpuinfo")).exists():
        return platform.processor()
    facts = dict(re.findall(r"(?m)^(.+?)\s*: (.*)$", cpuinfo.read_text("utf-8")))
    return f"{facts.get('model name')} (family {facts.get('cpu family')}, model {facts.get('model')})"


def report(table: str, row: str, cells: dict[str, str]) -> None:
    """Prints one row of a table, and stores it in the JSON file that DARKNET_FIGURES names, if it names one.

    A file that holds another processor's figures starts afresh, so that a page never mixes two.
    """
    print(f"{row}: " + "; ".join(f"{column} {value}" for column, value in cells.items()), flush=True)
    if not (name := os.environ.get("DARKNET_FIGURES")):
        return
    figures = json.loads(Path(name).read_bytes()) if Path(name).exists() else {}
    if figures.get("processor") != processor():
        figures = {"processor": processor(), "tables": {}}
    figures["tables"].setdefault(table, {})[row] = cells
    write_text(name, json.dumps(figures, indent=1) + "\n")
