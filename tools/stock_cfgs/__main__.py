"""Write every stock network to `cfg/NAME.cfg`. Given a name such as yolo11m, print that scale's cfg instead."""

import sys
from pathlib import Path

from . import STOCK, ultralytics


def main() -> None:
    if sys.argv[1:]:
        print(ultralytics.network(sys.argv[1]), end="")
        return
    folder = Path(__file__).resolve().parents[2] / "cfg"
    folder.mkdir(exist_ok=True)
    for name, generate in STOCK.items():
        (folder / f"{name}.cfg").write_text(generate(), encoding="ascii", newline="\n")
        print(f"cfg/{name}.cfg")


if __name__ == "__main__":
    main()
