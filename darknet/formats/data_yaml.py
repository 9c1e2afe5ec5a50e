"""YOLOv5's data.yaml, read through the interface of a .data file."""

from pathlib import Path

from darknet.formats.data_file import DataFile
from darknet.formats.paths import exists, find, moved_hint

YAML_SUFFIXES = (".yaml", ".yml")
DATA_SUFFIXES = (".data", ".dataset", *YAML_SUFFIXES)
_RENAMED = {"val": "valid", "nc": "classes"}


class DataYaml(DataFile):
    """Its `download` entry is a program, and is never run."""

    _assignment = "{}:"

    def _read(self) -> None:
        from darknet.formats.yaml_file import read_yaml  # here, so that no other command waits for PyYAML

        self._values = {_RENAMED.get(key, key): entry for key, entry in read_yaml(self.path, "data.yaml").items()}
        self._entries = {key: (entry.text, entry.line) for key, entry in self._values.items()}
        if "path" in self:  # upstream starts a relative root from its own checkout, which holds the file in data/
            here, root = [self.path.parent, self.path.absolute().parent.parent], self.text("path")
            self.folders = [path for folder in here if exists(path := find(root, [folder], here=False))]
            self.folders += [find(root), *here]

    def _spelled(self, key: str) -> str:
        return next((own for own, ours in _RENAMED.items() if ours == key), key)

    def _found(self, key: str, text: str) -> Path:
        for spelling in (text, text.removeprefix("../")):
            if exists(path := find(spelling, [*self.folders, Path()], here=False, any_case=True)):
                return path
        root = f"under path: {self.text('path')}, " if "path" in self else ""
        where = f"{root}beside this file or in the working folder{moved_hint(text, self.folders)}"
        raise self.error(key, f"{self._spelled(key)}: {text} not found {where}")

    def sources(self, key: str) -> list[Path]:
        value = self._values[key].value if key in self else None
        return [self._found(key, text) for text in value] if isinstance(value, list) else super().sources(key)

    def names(self) -> Path | list[str] | None:
        value = self._values["names"].value if "names" in self else None
        if isinstance(value, dict):
            if set(value) != set(map(str, range(len(value)))):
                raise self.error("names", f"names must be numbered 0 to {len(value) - 1}, each once")
            return [value[str(index)] for index in range(len(value))]
        return value if isinstance(value, list) else super().names()
