"""YOLOv5's data.yaml, read through the interface of a .data file."""

import re
from pathlib import Path

from darknet.common.errors import DarknetError
from darknet.formats.data_file import DataFile
from darknet.formats.files import read_lines
from darknet.formats.paths import exists, find, moved_hint

_RENAMED = {"val": "valid", "nc": "classes"}
_MISSPELT = {"name": "names", "class_names": "names", "validation": "valid", "vaild": "valid", "training": "train"}


class DataYaml(DataFile):
    """Its `download` entry is a program, and is never run."""

    _assignment = "{}:"

    def _read(self) -> None:
        from darknet.formats.yaml_file import read_yaml  # here, so that no other command waits for PyYAML

        self._values = {_RENAMED.get(key, key): entry for key, entry in read_yaml(self.path, "data.yaml").items()}
        self._entries = {key: (entry.text, entry.line) for key, entry in self._values.items()}
        self._require_known_spellings()
        if "path" in self:  # upstream starts a relative root from its own checkout, which holds the file in data/
            here, root = [self.path.parent, self.path.absolute().parent.parent], self.text("path")
            self.folders = [path for folder in here if exists(path := find(root, [folder], here=False))]
            self.folders += [find(root), *here]

    def _require_known_spellings(self) -> None:
        """Any other key is passed over, so a misspelt one would leave the set without its names or its validation."""
        for key in self._values:
            if key.isdecimal() and "names" not in self:
                raise self.error(key, f"the class {key} stands outside names; indent it under a `names:` line")
            if (meant := _MISSPELT.get(key)) and meant not in self:
                raise self.error(key, f"the key {key} is not read; write {self._spelled(meant)}")
        if "names" not in self and "classes" in self and not isinstance(self._values["classes"].value, str):
            raise self.error("classes", "the list of classes is not read under this key; write names")

    def _spelled(self, key: str) -> str:
        return next((own for own, ours in _RENAMED.items() if ours == key), key)

    def _found(self, key: str, text: str) -> Path:
        for spelling in (text, text.removeprefix("../")):
            if exists(path := find(spelling, [*self.folders, Path()], here=False, any_case=True)):
                return path
        if text[0] in "\u201c\u2018":
            raise self.error(key, f"{text} has typographic quotes; use plain ones, or none")
        root = f"under path: {self.text('path')}, " if "path" in self else ""
        where = f"{root}beside this file or in the working folder{moved_hint(text, self.folders)}"
        raise self.error(key, f"{self._spelled(key)}: {text} not found {where}")

    def words(self, key: str) -> list[str]:
        return re.findall(r"-?\w+", str(self._values[key].value)) if key in self else []

    def sources(self, key: str) -> list[Path]:
        value = self._values[key].value if key in self else None
        return [self._found(key, text) for text in value] if isinstance(value, list) else super().sources(key)

    def names(self) -> Path | list[str] | None:
        value = self._values["names"].value if "names" in self else None
        if isinstance(value, dict):
            if set(value) != set(map(str, range(len(value)))):
                raise self._error_in_names(f"names must be numbered 0 to {len(value) - 1}, each once")
            return [value[str(index)] for index in range(len(value))]
        if isinstance(value, list) or "names" not in self:
            return value if isinstance(value, list) else None
        if isinstance(value, str) and (Path(value).suffix or exists(find(value, self.folders))):
            return self.file("names")
        raise self._error_in_names(
            "names is not a list; write it as `names: [cat, dog]`, or a line `  0: cat` for each"
        )

    def _error_in_names(self, cause: str) -> DarknetError:
        from darknet.formats.yaml_file import near_miss

        lines = read_lines(self.path, "data.yaml")
        return near_miss(lines, self.path, self.line_of("names") or 1) or self.error("names", cause)
