"""`info -plot` and `schedule`."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import DETECTOR, cfg_text

import darknet
from darknet.toolbox.network_drawing import as_dot


def test_the_graph_has_every_layer_and_every_connection():
    net = darknet.parse_network_cfg("yolov4-tiny")
    text = as_dot(net)
    boxes = {
        name: list(map(int, re.findall(r'"right">(\d+) <', rows)))
        for name, rows in re.findall(r"(\w+) \[label=<<(.*)", text)
    }
    boxes["input"] = [-1]
    drawn = {(boxes[tail][-1], boxes[head][0]) for tail, head in re.findall(r"(\w+) -> (\w+)", text)}
    drawn |= {pair for rows in boxes.values() for pair in zip(rows, rows[1:], strict=False)}  # noqa: RUF007
    assert drawn == {(source, layer.index) for layer in net.layers for source in layer.sources}


def test_the_drawing_keeps_a_name_as_text(cli):
    Path("a<b>&\\N.cfg").write_text(cfg_text(DETECTOR))
    cli("info -plot o.svg", "a<b>&\\N.cfg")
    words = "".join(ElementTree.parse("o.svg").getroot().itertext())
    assert all(part in words for part in ("a<b>&\\N.cfg", "conv 3x3/8 bn leaky", "4 x 4 x 7"))
    assert "must end in" in cli("info yolo-demo -plot o.cfg", fails=True).err
    assert "needs a cfg" in cli("info -plot o.svg", fails=True).err


def test_schedule_prints_the_rates_that_training_uses(cli):
    Path("a.cfg").write_text(cfg_text(DETECTOR.replace("max_batches=6", "max_batches=100 policy=poly power=1")))
    assert cli("schedule a.cfg").out.split()[-9:] == [
        "poly",
        "100",
        "0.00099",
        "0.0009",
        "0.00075",
        "0.0005",
        "0.00025",
        "0.0001",
        "0",
    ]
    result = cli("schedule a.cfg yolo-demo -policy step,exp,sig -set burn_in=0 -set learning_rate=1 -log -out o.svg")
    last_rates = [float(line.split()[-1]) for line in result.out.splitlines()[1:]]
    assert (last_rates, "warning" in result.err) == ([pytest.approx(0.01, abs=0.004)] * 6, False)
    assert (Path("schedule.png").read_bytes()[:4], Path("o.svg").read_text()[:5]) == (b"\x89PNG", "<?xml")
    assert "did you mean" in cli("schedule a.cfg -policy polly", fails=True).err


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ("policy=step", "step=101 and scale=0.1"),
        ("policy=step gamma=0.5", "step=101"),
        ("policy=exp", "gamma=0.9848"),
        ("policy=sig", "gamma=-0.033 and step=150"),
        ("policy=sigmoid step=9", "gamma=0.033"),
    ],
)
def test_a_policy_without_its_keys_is_warned_of(build, recwarn, keys, advice):
    def network(more=""):
        return build(f"[net] inputs=2 max_batches=300 {keys} {more} [connected]")

    network()
    assert str(recwarn.pop(darknet.DarknetWarning).message).endswith(f"; add {advice}")
    net = network(advice.replace("and", ""))
    assert (net.learning_rate(300) < net.learning_rate(1) / 3, len(recwarn)) == (True, 0)
