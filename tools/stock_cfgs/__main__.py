"""Write every stock network to `cfg/NAME.cfg`."""

from pathlib import Path

from . import STOCK


def main() -> None:
    folder = Path(__file__).resolve().parents[2] / "cfg"
    folder.mkdir(exist_ok=True)
    for name, generate in STOCK.items():
        (folder / f"{name}.cfg").write_text(generate(), encoding="ascii", newline="\n")
        print(f"cfg/{name}.cfg")


if __name__ == "__main__":
    main()
