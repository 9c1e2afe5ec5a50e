"""Files as people bring them: from other systems, in other scripts, or far too large."""

import json
import os
import re
import shutil
import struct
import subprocess
import sys
import unicodedata
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import SHARED, cfg_text, needs_shared

import darknet
from darknet.common import limits
from darknet.formats.class_names import read_names
from darknet.formats.coco import CocoFile
from darknet.formats.data_file import DataFile
from darknet.formats.files import read_lines
from darknet.formats.labels import find_labels
from darknet.media import text as drawn_text
from darknet.media.pictures import read_picture
from darknet.nn.layers import budget

MAP = "detector map obj.data m.cfg m.weights"
NET = "[net] width=32 height=32 channels=3"
WILD = SHARED / "cfgs/wild"
case_sensitive = pytest.mark.skipif(sys.platform != "linux", reason="the system itself ignores case")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_every_mark_and_line_end(encoding, end):
    Path("a.txt").write_bytes(f"\ufeff猫{end}{end}vélo{end}".encode(encoding))
    assert read_lines("a.txt", "file") == ["猫", "", "vélo"]


@pytest.mark.usefixtures("project")
def test_paths_in_the_case_and_accents_of_windows_and_macos(cli):
    clean = cli(MAP).out
    folder = Path("d").rename(unicodedata.normalize("NFD", "Données"))
    (folder / "a.txt").rename(folder / "A.TXT")
    Path("list.txt").write_text("".join(f"données\\{name}.PNG\r\n" for name in "abcd"), "utf-8")
    Path("obj.data").write_text('VALID = "List.txt" # mine\nNames = OBJ.names // theirs\n')
    result = cli(MAP)
    assert (result.out, "warning" in result.err) == (clean, False)


@case_sensitive
@pytest.mark.usefixtures("project")
def test_names_that_differ_only_in_case_are_never_mixed_up(cli):
    shutil.copy("d/a.png", "d/A.png")
    assert (find_labels(Path("d/a.png")), find_labels(Path("d/A.png"))) == (Path("d/a.txt"), None)
    Path("list.txt").write_text("d/a.PNG\n")
    assert "list.txt:1: picture d/a.PNG is not found" in cli(MAP, fails=True).err


@pytest.mark.usefixtures("project")
def test_another_machines_path_gets_a_suggestion(cli):
    Path("list.txt").write_text("/content/set/d/a.png\n")
    assert "did you mean d/a.png?" in cli(MAP, fails=True).err
    Path("obj.data").write_text("valid = C:\\Users\\me\\list.txt\n")
    assert re.search(r"obj.data:1: .*did you mean list.txt\?", cli(MAP, fails=True).err)


def test_a_quoted_path_may_hold_a_hash():
    Path("a.data").write_text('train = "set #1/a.txt" # old\nvalid = c#/b.txt\n')
    assert [DataFile("a.data").text(key) for key in ("train", "valid")] == ["set #1/a.txt", "c#/b.txt"]


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("m.cfg", "some prose, part {}"),
        ("m.cfg", "key{}=1"),
        ("m.cfg", "num={}"),
        ("obj.data", "key{} = 1"),
        ("d/a.txt", "0 0.5 0.5 0.5 0.5 0.{}"),
    ],
)
def test_a_thousand_like_warnings_become_one(cli, file, line):
    with Path(file).open("a") as text:
        text.writelines(f"{line.format(index)}\n" for index in range(1000))
    err = cli(MAP).err
    assert (err.count("warning"), "(1000)" in err, f"{Path(file)}:" in err) == (1, True, True)
    assert len(err.splitlines()) < 12


@pytest.mark.usefixtures("project")
def test_many_bad_pictures_and_kept_labels_are_summed_up(cli):
    Path("many.txt").write_text("d/a.png\nno.png\n" * 30)
    err = cli("detect m.cfg m.weights many.txt -save_labels -dont_save", fails=True).err
    assert (err.count("error"), err.count("warning"), "20 more of the 60" in err) == (11, 1, True)


@needs_shared
@pytest.mark.parametrize(
    ("name", "count", "first", "last"),
    [
        ("coco-chinese-bom", 80, "人", "牙刷"),
        ("construction", 4, "compactor", "worker"),
        ("facemask", 2, "mask", "no mask"),
        ("label-reader", 1, "label", "label"),
        ("symbols-crlf", 22, "1", "."),
    ],
)
def test_real_names_files(name, count, first, last, recwarn):
    names = read_names(WILD / f"{name}.names")
    assert (len(names), names[0], names[-1], recwarn.list) == (count, first, last, [])


@needs_shared
@pytest.mark.parametrize(
    ("name", "classes", "key", "value"),
    [
        ("backslash-paths.data", 80, "names", r"C:\Users\admin\user\workspace\yolo\darknet\data\coco.names"),
        ("backslash-paths.data", 80, "valid", "coco_testdev"),
        ("construction.data", 4, "train", "myTraining/train.txt"),
        ("drone.data", 10, "valid", "VisDrone2019/drone/val.lists"),
        ("facemask.data", 2, "backup", "backup/"),
        ("hand.data", 1, "names", "data/oxfordhand.names"),
        ("label-reader.data", 1, "backup", "backup/"),
        ("voc-absolute-paths.data", 20, "backup", "backup"),
        ("mnist.dataset", 10, "top", "5"),
    ],
)
def test_real_data_files(name, classes, key, value, recwarn):
    data = DataFile(WILD / name)
    assert (data.count("classes", 0), data.text(key), recwarn.list) == (classes, value, [])


@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize("pair", ["猫 犬", "кот пёс", "γάτα ψάρι", "قطة كلب", "บ้าน แมว", "고양 사람", "é è"])
def test_names_in_any_script_can_be_told_apart(pair):
    first, second = (drawn_text.render_text(name, 0.5) for name in pair.split())
    assert min(first.max(), second.max()) > 128
    assert not np.array_equal(first, second)


def test_a_script_without_a_font_is_drawn_in_latin_letters(monkeypatch):
    monkeypatch.setattr(drawn_text, "_family_of", lambda letter: "DejaVu Sans" if ord(letter) < 0x2000 else None)
    drawn_text._warn_of_missing_font.cache_clear()  # noqa: SLF001
    with pytest.warns(darknet.DarknetWarning, match="fonts-noto"):
        assert drawn_text.legible("кот 猫")[0] == "кот Mao"


def test_text_is_cut_at_the_pictures_edges():
    ink, whole, part = drawn_text.render_text("vélo", 1), np.zeros((99, 99, 3), np.uint8), np.zeros((9, 9, 3), np.uint8)
    drawn_text.draw_text(whole, ink, 0, 0, (1, 2, 255))
    drawn_text.draw_text(part, ink, -4, -12, (1, 2, 255))
    assert part.any()
    assert np.array_equal(part, whole[12:21, 4:13])


@pytest.mark.skipif(os.name == "nt", reason="files are not sparse there, so this would fill the disk")
@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("file", ["m.cfg", "obj.data", "obj.names", "list.txt", "d/a.txt", "m.weights"])
def test_a_huge_file_is_refused_unread(cli, file):
    os.truncate(file, 1 << 36)
    assert re.search(rf"{file}: (too large|the file has 68,719,476,736 bytes)", cli(MAP, fails=True).err)


def test_a_picture_with_too_many_pixels_is_refused_by_its_header():
    chunks = [b"IHDR" + struct.pack(">2I5B", 40_000, 40_000, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(b"\0"), b"IEND"]
    packed = (struct.pack(">I", len(one) - 4) + one + struct.pack(">I", zlib.crc32(one)) for one in chunks)
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(packed))
    with pytest.raises(darknet.DarknetError, match=f"{limits.MAX_PIXELS:,} pixels"):
        read_picture("a.png")


def test_too_many_layers():
    Path("a.cfg").write_text(cfg_text(NET + " [maxpool]" * limits.MAX_LAYERS))
    assert darknet.read_cfg("a.cfg").size == limits.MAX_LAYERS + 1
    Path("a.cfg").write_text(cfg_text(NET + " [maxpool]" * (limits.MAX_LAYERS + 1)))
    with pytest.raises(darknet.DarknetError, match=r"a.cfg:10005: too many layers"):
        darknet.read_cfg("a.cfg")


def test_too_many_weights_in_all_are_refused_before_they_are_made(build, monkeypatch):
    made = []
    monkeypatch.setattr(budget, "nn", SimpleNamespace(Parameter=lambda x: made.append(x) or torch.nn.Parameter(x)))
    with pytest.raises(darknet.DarknetError, match=r"net.cfg:\d+: .* the limit is 2,147,483,647"):
        build(NET + " [conv] filters=4096 size=3 pad=1" * 20)
    assert 0 < sum(tensor.numel() for tensor in made if not tensor.is_meta) < 1e6


@pytest.mark.usefixtures("project")
def test_without_libgl_the_command_gives_the_fix():
    Path("cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file: No such file')")
    result = subprocess.run([sys.executable, "-m", "darknet", *MAP.split()], capture_output=True, text=True)
    assert result.returncode == 1
    assert re.fullmatch(r"error: .*libGL.so.1.* run: pip .*opencv-python-headless\n", result.stderr)


def test_a_coco_file_whose_ids_change_their_type_loses_no_box():
    entries = [{"image_id": image, "category_id": "3", "bbox": [1, 2, 3, 4], "iscrowd": "0"} for image in ("1", 1.0, 2)]
    content = {"images": [{"id": 1}], "categories": [{"id": 3, "name": "a"}], "annotations": entries}
    Path("a.json").write_text(json.dumps(content))
    with pytest.warns(darknet.DarknetWarning, match=r"\(1\):\n  a.json: annotations\[2\]"):
        (image,) = CocoFile(Path("a.json"), []).images
    assert image.annotations == [(0, (1, 2, 3, 4), 12, False, None, None)] * 2
    entries[1]["bbox"] = None
    Path("a.json").write_text(json.dumps(content))
    with pytest.raises(darknet.DarknetError, match=r"annotations\[1\] has a value of the wrong form"):
        CocoFile(Path("a.json"), [])
