"""Tells a command's .data, .cfg and .weights arguments apart by what they are, so that any order works."""

from __future__ import annotations

import re
from dataclasses import dataclass
from glob import has_magic
from pathlib import Path
from typing import TYPE_CHECKING

from darknet.common.errors import DarknetError, PathLike
from darknet.common.terminal import shown_name
from darknet.formats.paths import exists, find, is_file
from darknet.formats.picture_list import DATA_SUFFIXES, LIST_SUFFIXES, PICTURE_SUFFIXES, TOOL_SUFFIXES
from darknet.formats.runs import ENGINE_SUFFIX, is_checkpoint, model_of_run, model_suffix
from darknet.formats.stock import stock_name

if TYPE_CHECKING:
    from darknet.formats.data_file import DataFile

_BY_SUFFIX = dict.fromkeys((*DATA_SUFFIXES, *TOOL_SUFFIXES), "data")
_BY_SUFFIX |= {".cfg": "cfg", ".weights": "weights", ".backup": "weights"}
_WHAT = {"data": "a .data file", "cfg": "a .cfg file or a stock network's name", "weights": "a .weights file"}


def _role(word: str) -> str | None:
    """Returns "data", "cfg" or "weights", judging by the file's name and then its first bytes; None for others."""
    path = Path(word)
    if path.suffix.lower() in _BY_SUFFIX:
        return _BY_SUFFIX[path.suffix.lower()]
    if model_suffix(path) == ENGINE_SUFFIX:
        raise DarknetError("this command needs a cfg and weights, not an engine file", word)
    if re.search(r"\.(conv\.\d+|pth?|onnx|h5)$", word):  # the reader says what is wrong with another format
        return "weights"
    if stock_name(path):
        return "cfg"
    if path.suffix.lower() in PICTURE_SUFFIXES or not is_file(path):
        return None
    with path.open("rb") as file:
        start = file.read(1 << 16)
    if re.match(rb"(.\0\0\0){3}", start, re.DOTALL):
        return "weights"
    text = start.replace(b"\0", b"").lower()
    if re.search(rb"\[\s*net(work)?\s*\]", text):
        return "cfg"
    return "data" if re.search(rb"(?m)^\W*(classes|train|valid|names)\s*=", text) else None


@dataclass(frozen=True)
class Files:
    roles: dict[str, Path]
    rest: list[str]  # pictures, folders, patterns and lists

    def __getitem__(self, role: str) -> Path:
        return self.roles[role]

    def get(self, role: str) -> Path | None:
        return self.roles.get(role)

    def inputs(self, data: DataFile | None, *others: PathLike | None) -> list[Path]:
        """All that a command reads, which no output may replace: these, the `others`, and what its data names."""
        named = map(Path, filter(None, [*self.rest, *others]))
        return [*self.roles.values(), *named, *(data.named_files() if data else ())]


def sort_files(
    words: list[str],
    needed: str,
    optional: str = "",
    more: bool = False,
    whole_model: bool = False,
    imports: bool = False,
) -> Files:
    """Assigns a command's positional arguments to the roles "data", "cfg" and "weights".

    `needed` and `optional` list roles in Darknet's order. With `more`, other arguments are kept in `rest`. With
    `whole_model`, an engine file or an ONNX file may take the role of the cfg, and then there are no weights. So
    may a .pt checkpoint, and that also with `imports`. A run's folder stands for its cfg and weights.
    """
    wanted, roles, rest = [*needed.split(), *optional.split()], dict[str, Path](), []
    if "cfg" in wanted:
        words = [str(own) for word in words for own in (word and model_of_run(word)) or [word]]
    takes_checkpoint = (whole_model or imports) and any(map(is_checkpoint, words)) and "cfg" not in map(_role, words)

    def is_whole(word: str) -> bool:
        return (whole_model and bool(model_suffix(word))) or (takes_checkpoint and is_checkpoint(word))

    exported = any(map(is_whole, words))
    wanted = [role for role in wanted if role != "weights" or not exported]
    for word in words:
        if not word:
            raise DarknetError("an argument is empty, as an unset variable or a failed command leaves it")
        role = "cfg" if is_whole(word) else _role(word)
        if role is None:
            rest.append(word)
        elif exported and (role == "weights" or (role == "cfg" and role in roles)):
            model = next(filter(is_whole, words))
            raise DarknetError("this file holds the whole model, so give no cfg, weights or other model with it", model)
        elif role in roles:
            fix = "give one, or put -out before the file to write" if model_suffix(word) else "give one"
            raise DarknetError(f"both {roles[role]} and {word} are {_WHAT[role]}; {fix}")
        elif role not in wanted:
            raise DarknetError(f"this is {_WHAT[role]}, which the command does not take", word)
        else:
            roles[role] = find(word)
    for role in (role for role in wanted if role not in roles):  # roles still open are filled by position
        picture = bool(rest) and Path(rest[0]).suffix.lower() in PICTURE_SUFFIXES | LIST_SUFFIXES
        if rest and not (more and (picture or role not in needed)):
            roles[role] = Path(rest.pop(0))
        elif role == "cfg" and roles.get("weights", Path()).suffix in (".pt", ".pth"):
            raise DarknetError("`darknet_cli import` makes a cfg and weights of this file; use those", roles["weights"])
        elif role in needed:
            raise DarknetError(f"the command needs {_WHAT[role]}; -h shows its arguments")
    if rest and "weights" in wanted and "weights" not in roles and not (exists(find(rest[0])) or has_magic(rest[0])):
        raise DarknetError("file not found; check the path", rest[0])  # perhaps the weights, mistyped
    if rest and not more:
        remark = "" if exists(find(rest[0])) else ", which is no file or folder"
        raise DarknetError(f"unexpected argument {shown_name(rest[0])}{remark}; -h shows the command's arguments")
    return Files(roles, rest)


def _is_whole_model(word: str) -> bool:
    return bool(model_suffix(word) or is_checkpoint(word) or model_of_run(word))


def sort_models(words: list[str]) -> list[Files]:
    """For a command that takes DATA and one or more models: whole ones, or cfgs that each precede their weights."""
    roles = {word: "model" if _is_whole_model(word) else _role(word) for word in words if word}
    whole, cfgs, weights = ([word for word in words if roles.get(word) == own] for own in ("model", "cfg", "weights"))
    if len(whole) + len(weights) < 2 or len(weights) < len(cfgs) or (weights and not cfgs):
        return [sort_files(words, "data cfg", "weights", whole_model=True)]
    data, models, cfg = [], [], cfgs[:1]
    for word in words:
        match roles.get(word):
            case "model":
                models.append([word])
            case "cfg":
                cfg = [word]
            case "weights":
                models.append([*cfg, word])
            case _:
                data.append(word)
    return [sort_files([*data, *model], "data cfg", "weights", whole_model=True) for model in models]
