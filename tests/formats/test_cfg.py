import copy
import re
from pathlib import Path

import pytest
from support import DETECTOR, cfg_text

import darknet

TEXT = "# top\n[net]\nwidth = 8  # note\nheight=8\nchannels=1\n\n; about the conv\n[Conv]\nFilters=2\n"


def read(data):
    Path("a.cfg").write_bytes(data if isinstance(data, bytes) else data.encode())
    return darknet.read_cfg("a.cfg")


def test_sections_are_doubly_linked_and_know_their_lines():
    sections = read(TEXT)
    net, conv = sections.front, sections.back
    assert (sections.size, net.prev, net.next, conv.prev, conv.next) == (2, None, conv, net, None)
    assert (net.type, net.line, net.options["width"], net.line_of("height")) == ("net", 2, "8", 4)
    assert (conv.type, conv.line, conv.options) == ("conv", 8, {"filters": "2"})


def test_writing_back_keeps_every_byte():
    data = TEXT.encode() + "# réseau\n".encode("latin-1")
    read(data).write("b.cfg")
    assert Path("b.cfg").read_bytes() == data


def test_edits_keep_comments_and_order():
    sections = read(TEXT)
    sections.front.options.update(width="16", batch="2")
    del sections.front.options["height"]
    sections.insert_after(sections.back, darknet.Section("avgpool"))
    assert str(sections) == (
        "# top\n[net]\nwidth = 16  # note\nchannels=1\nbatch=2\n\n; about the conv\n[Conv]\nFilters=2\n[avgpool]\n\n"
    )
    sections.remove(sections.front.next)
    assert [section.type for section in sections] == ["net", "avgpool"]
    assert sections.back.prev is sections.front


def test_a_long_list_can_be_copied():
    sections = read(TEXT + "[empty]\n" * 3000)
    assert str(copy.deepcopy(sections)) == str(sections)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        "\ufeff" + TEXT,
        TEXT.encode("utf-16"),
        ("\ufeff" + TEXT).encode("utf-16-be"),
        TEXT.replace("=", "\t=\u00a0"),
        TEXT.replace("# note", "// note").replace("# top", "// top"),
        TEXT.rstrip(),
    ],
)
def test_ordinary_spellings_give_the_same_sections(data):
    assert [(s.type, s.options, s.line) for s in read(data)] == [(s.type, s.options, s.line) for s in read(TEXT)]


def line_of(word, compact):
    return compact.split().index(word) + 1


@pytest.mark.parametrize(
    ("old", "new", "blamed", "words"),
    [
        ("filters=7", "filters=255", "[yolo]", "set filters=7"),
        ("=leaky", "=leaki", "activation=leaki", "did you mean leaky"),
        ("filters=4", "filters=l2", "filters=l2", "not a number"),
        ("filters=4", "filters=4x", "filters=4x", "not a number"),
        ("=0.001", "=0,001", "learning_rate=0,001", "decimal mark"),
        ("=0.001", "=1e999", "learning_rate=1e999", "not a number"),
        ("stride=8", "stride=0", "stride=0", "at least 1"),
        ("filters=4", "filters=2000000000", "[convolutional]", "too large"),
        ("width=32", "width=1000000", "width=1000000", "at most"),
        ("width=32", "", "[net]", "has no width"),
        ("mask=0", "mask=1", "mask=1", "anchor 1"),
        ("filters=4", "filters=4 groups=2", "groups=2", "must divide"),
        ("max_batches=6", "policy=steep", "policy=steep", "did you mean step"),
        ("max_batches=6", "policy=steps steps=1,2 scales=.1", "scales=.1", "2 steps and 1 scales"),
        ("[yolo]", "[yollo]", "[yollo]", "did you mean yolo"),
        ("[yolo]", "[yolo", "[yolo", "not a section header"),
        ("[yolo]", "[iseg] [yolo]", "[iseg]", "not supported"),
        ("[yolo]", "[history] [yolo]", "[history]", "not supported"),
        ("[yolo]", "[route] layers=-9 [yolo]", "layers=-9", "reaches before layer 0"),
        ("[yolo]", "[route] layers=2 [yolo]", "layers=2", "not an earlier layer"),
        ("[yolo]", "[route] [yolo]", "[route]", "needs layers="),
        ("[yolo]", "[maxpool] stride=2 [route] layers=-1,-2 [yolo]", "[yolo]", "differ in size"),
        ("[yolo]", "[softmax] tree=no.tree [yolo]", "tree=no.tree", "not in the working folder"),
        ("classes=2", "classes:2", "classes:2", "key=value"),
    ],
)
@pytest.mark.fault(3)
def test_errors_give_the_file_the_line_and_the_fix(build, old, new, blamed, words):
    compact = DETECTOR.replace(old, new, 1)
    with pytest.raises(darknet.DarknetError, match=rf"net\.cfg:{line_of(blamed, compact)}: .*{re.escape(words)}"):
        build(compact)


@pytest.mark.parametrize(
    ("text", "words"),
    [("", "empty"), ("[conv]\n", r"starts with \[net\]"), ("<!DOCTYPE html>\n", "web page"), ("\0\0\2", "not text")],
)
def test_files_that_are_no_cfg(text, words):
    Path("a.cfg").write_text(text)
    with pytest.raises(darknet.DarknetError, match=words):
        darknet.parse_network_cfg("a.cfg")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("batch=4", "batch=4 momentun=1", "did you mean momentum"),
        ("width=32", "width=32 width=64", "the first counts"),
        ("filters=4", "filters=4.9", "read as 4"),
        ("anchors=16,16", "anchors=16,,16,", "empty item"),
        ("mask=0 anchors=16,16", "mask=1 anchors=8,8,16,16", "beyond num=1"),
        ("batch=4", "batch=4 adversarial_lr=1", "has no effect"),
        ("batch=4", "batch=4 steps=3 scales=.1", "no effect with policy=constant"),
        ("batch=4", "batch=4 Training", "not key=value"),
    ],
)
def test_doubtful_cfgs_load_with_a_warning(build, old, new, words):
    with pytest.warns(darknet.DarknetWarning, match=rf"net\.cfg:\d+: .*{words}"):
        net = build(DETECTOR.replace(old, new, 1))
    assert [layer.outputs for layer in net.layers] == [64, 112, 112]


def test_a_space_in_a_list_separates():
    Path("a.cfg").write_text(cfg_text(DETECTOR).replace("16,16", "12 16"))
    with pytest.warns(darknet.DarknetWarning, match="separate items"):
        assert darknet.parse_network_cfg("a.cfg").layers[2].opt.anchors == (12, 16)


def test_like_warnings_become_one(build):
    with pytest.warns(darknet.DarknetWarning, match="on 49 more lines") as caught:
        build("[net] inputs=1 " + "[connected] colour=blue " * 50)
    assert len(caught) == 1


def test_a_named_file_is_found_from_the_cfgs_parent_folder():
    Path("p/cfg").mkdir(parents=True)
    Path("p/a.tree").write_text("a -1\nb -1\n")
    Path("p/cfg/a.cfg").write_text(cfg_text("[net] inputs=2 [softmax] tree=a.tree"))
    assert darknet.parse_network_cfg("p/cfg/a.cfg").layers[0].tree.classes == 2


def test_a_file_of_a_stock_name_wins_and_a_near_name_is_suggested():
    Path("cifar.cfg").write_text(TEXT)
    assert len(darknet.read_cfg("cifar.cfg")) == 2 < len(darknet.read_cfg("cifar"))
    with pytest.raises(darknet.DarknetError, match="did you mean yolov4-tiny"):
        darknet.read_cfg("yolo4-tiny")
