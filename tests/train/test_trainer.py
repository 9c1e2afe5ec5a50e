"""The trainer's settings, its run folder, and its Python interface."""

import json
import math
import multiprocessing
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import DEVICES, assert_near, cfg_text, needs_cuda, randomise
from training_support import TRAIN, as_trained, loaded, rows, saved, settings, steps

import darknet
from darknet.common.shape import Shape
from darknet.data.sampler import Sampler
from darknet.graph.stages import Resize
from darknet.media.pictures import read_picture
from darknet.train.memory import ran_out
from darknet.train.tasks.base import Score
from darknet.train.tasks.detection import DetectionTask
from darknet.train.trainer import for_shell

pytestmark = pytest.mark.usefixtures("project")
X, TRUTH = torch.linspace(-1, 1, 24).view(8, 3), torch.linspace(0, 1, 16).view(8, 2)


def linear(build, keys):
    return randomise(
        build(f"[net] inputs=3 learning_rate=.01 decay=.1 {keys} [connected] output=2 activation=linear [cost]")
    )


@pytest.mark.usefixtures("exact_training")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("keys", "kind", "options", "decay", "rows_summed"),
    [
        ("optimizer=sgd", "SGD", {"momentum": 0.9}, 0.1, 1),
        ("optimizer=nesterov", "SGD", {"momentum": 0.9, "nesterov": True}, 0.1, 1),
        ("optimizer=adam", "Adam", {"eps": 1e-6}, 0.8, 8),
        ("optimizer=adamw", "AdamW", {"eps": 1e-6}, 0.1, 8),
        ("optimizer=sgd clip_norm=.1", "SGD", {"momentum": 0.9}, 0.1, 1),
        ("sum_gradients=1 batch=4 nominal_batch=7", "SGD", {"momentum": 0.9}, 0.1 * 8 / 7, 8),
    ],
)
def test_optimisers_equal_torchs_with_no_decay_on_biases(build, device, keys, kind, options, decay, rows_summed):
    net = linear(build, keys + " batch=8" * ("batch" not in keys)).to(device)
    weights, biases = (p.detach().cpu().clone().requires_grad_() for p in net.parameters())
    groups = [{"params": [weights], "weight_decay": decay}, {"params": [biases], "weight_decay": 0}]
    optimiser = getattr(torch.optim, kind)(groups, lr=0.01, **options)
    for _ in range(4):
        net.train_step(X, TRUTH)
        optimiser.zero_grad()
        ((X @ weights.T + biases - TRUTH).square().sum() / 16 * rows_summed).backward()
        torch.nn.utils.clip_grad_norm_([weights, biases], 0.1 if "clip" in keys else math.inf)
        optimiser.step()
    assert net.iteration == 4
    for own, expected in zip(net.parameters(), (weights, biases), strict=True):
        assert_near(own, expected, 1e-5)


def test_the_new_schedules_and_the_warm_up(build):
    for policy, quarter in (("linear", 0.775), ("onecycle", 1 - 0.9 * (1 - 0.5**0.5) / 2)):
        net = linear(build, f"policy={policy} lrf=.1 max_batches=100 burn_in=50 power=1")
        assert [100 * net.learning_rate(n) for n in (25, 50, 100)] == pytest.approx([quarter / 2, 0.55, 0.1])
    net, seen = linear(build, "batch=8 burn_in=4 power=1 warmup_momentum=.5 warmup_bias_lr=.1"), []
    net.layers[0].__class__ = type("Watched", (type(net.layers[0]),), {"update": lambda _, args: seen.append(args)})
    for _ in range(4):
        net.train_step(X, TRUTH)
    assert [(args.momentum, args.bias_rate) for args in seen[::3]] == [pytest.approx((0.6, 0.0775)), (0.9, None)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("half", ["bf16", "fp16"])
@pytest.mark.usefixtures("exact_training")
def test_mixed_precision_stays_near_float32_and_skips_an_overflow(monkeypatch, device, half):
    plain = loaded("m.weights").to(device)
    settings(f"amp={half}")
    mixed, x, truth = (
        loaded("m.weights").to(device),
        torch.rand(4, 3, 32, 32),
        torch.tensor([[[0.5, 0.5, 0.4, 0.4, 1]]] * 4),
    )
    start, expected = plain.layers[1].weights.detach().clone(), plain.train_step(x, truth)
    monkeypatch.setattr("darknet.nn.half_precision.is_sensitive", lambda _: False)  # as both of these layers are
    if device == "cpu":  # which has kernels of its own in place of autocast
        monkeypatch.setattr(
            "darknet.nn.train_step.half_type", lambda *_: torch.bfloat16 if half == "bf16" else torch.float16
        )
    assert expected != mixed.train_step(x, truth) == pytest.approx(expected, rel=0.02)
    assert_near(mixed.layers[1].weights - start, plain.layers[1].weights - start, 0.05)
    if half == "fp16":
        mixed.stepper.loss_scale, before = 2.0**30, mixed.layers[1].weights.detach().clone()
        mixed.train_step(x, truth)
        assert (mixed.layers[1].weights.equal(before), mixed.stepper.loss_scale) == (True, 2.0**29)


@pytest.mark.parametrize("device", [pytest.param("0", marks=needs_cuda)])
def test_deterministic_runs_repeat_on_cuda(cli, device):
    results = []
    for _ in range(2):
        cli(f"{TRAIN} -deterministic -amp -map -device {device}")
        results.append(Path("out/m_final.weights").read_bytes())
    assert results[0] == results[1]


def test_the_run_folder(cli):
    Path("obj.names").write_text("$\\frac{green\n_red, <b>\n")
    cli(f"{TRAIN} -map -val_every 3 -thresh .01 -name trial")
    folder = Path("runs/train/trial")
    pictures = ["results.png", "PR_curve.png", "confusion_matrix.png", "train_batch0.jpg", "val_batch0_pred.jpg"]
    assert all(read_picture(folder / name).std() > 5 for name in pictures)
    assert [bool(row["metrics/AP50:95"]) for row in rows(folder)] == [False, False, True] * 2
    assert json.loads((folder / "settings.json").read_text())["versions"]["torch"] == torch.__version__
    assert {entry["image_id"] for entry in json.loads((folder / "predictions.json").read_text())} == {
        "c",
        "d",
    }  # held out
    assert darknet.Detector(folder / "m.cfg", "out/m_best.weights").names[1] == "_red, <b>"
    (events,) = folder.glob("events.out.tfevents.*")
    assert events.read_bytes().count(b"train/loss") == 6
    cli(f"{TRAIN} -name trial")
    assert Path("runs/train/trial2/results.csv").exists()


def test_a_later_run_in_the_same_backup_folder_leaves_an_earlier_ones_model(cli):
    cli(f"{TRAIN} -map -seed 1")
    first = {tag: Path(f"out/m_{tag}.weights").read_bytes() for tag in ("best", "final")}
    assert "earlier" not in cli(f"{TRAIN} -map -seed 2").err + "".join(saved())
    for tag, content in first.items():
        assert Path(f"runs/train/exp/m_{tag}.weights").read_bytes() == content
        assert Path(f"out/m_{tag}.weights").read_bytes() != content
    assert f"with {Path('runs/train/exp/m_best.weights')}" in cli("detector train -resume runs/train/exp").err


def test_without_a_backup_key_weights_go_to_the_run_folder_and_to_darknets_default(cli):
    Path("obj.data").write_text("train = list.txt\n")
    cli(TRAIN)
    assert Path("runs/train/exp/m_final.weights").read_bytes() == Path("backup/m_final.weights").read_bytes()


def test_callbacks_the_average_and_stopping():
    class Recorder(darknet.Callback):
        def __init__(self):
            self.events, self.average = [], None

        def on_step(self, trainer, step):
            now = trainer.net.layers[1].weights.detach().cpu().clone()
            keep = 0.8 * (1 - math.exp(-step.iteration / 2))
            self.average = now if self.average is None else keep * self.average + (1 - keep) * now
            self.events.append(step.iteration)
            if step.iteration == 3:
                trainer.stop()

        def on_validation(self, trainer, metrics):
            self.events.append(sorted(metrics)[-1])

        def on_save(self, trainer, path):
            self.events.append(path.stem)

        def on_end(self, trainer, result):
            self.events.append(result)

    trainer = darknet.Trainer(
        "obj.data", "m.cfg", validate=True, ema_decay=0.8, ema_ramp=2, callbacks=[recorder := Recorder()]
    )
    state, result = torch.get_rng_state(), trainer.run()
    assert recorder.events == [1, 2, 3, "m_last", "m_ema", "m_best", "recall", "m_final", result]
    assert (result.steps, result.weights, torch.get_rng_state().equal(state)) == (3, Path("out/m_best.weights"), True)
    assert_near(loaded("out/m_final.weights").layers[1].weights, recorder.average, 1e-6)
    assert loaded("out/m_last.weights").layers[1].weights.equal(trainer.net.layers[1].weights.cpu())


def test_patience_ends_a_run_that_no_longer_improves(cli, monkeypatch):
    scores = iter([0.1, 0.3, 0.3, 0.2, 0.9])
    monkeypatch.setattr(
        DetectionTask, "score", lambda _, net, trial: Score(0 if trial else next(scores), {"mAP": 0}, [])
    )
    result = cli(f"{TRAIN} -patience 6 -val_every 2 -max_batches 50")
    assert (steps(result)[-1], "no better score since step 4" in result.err) == (8, True)
    assert (saved(), steps(cli("detector train -resume"))) == (["m_best", "m_final", "m_last"], [])


def test_frozen_layers_keep_their_bytes(cli):
    cli(f"{TRAIN} m.weights -freeze 1")
    pairs = zip(
        loaded("m.weights").state_dict().items(), loaded("out/m_final.weights").state_dict().values(), strict=True
    )
    assert all(old.equal(new) == name.startswith("layers.0") for (name, old), new in pairs)
    assert "leaves nothing to train" in cli(f"{TRAIN} -freeze 2", fails=True).err


def test_flags_beat_the_hyp_file_and_that_beats_the_cfg(cli):
    text = "lr0: 1e-2  # YOLOv5's name\nlrf: 0.2\nmomentum: 0.5\nwarmup_epochs: 2\nscale: 0.1\nhsv_h: 0\nmosaic: 0.5\n"
    Path("h.yaml").write_text(text + "ignore_thresh: 0.7\nshuffle: true\nbox: 0.05\niou_t: 0.2\ncopy_paste: 0.0\n")
    assert "box: no effect without loss=yolov5" in cli(f"{TRAIN} -hyp h.yaml -set momentum=.6 -epochs 4").err
    net = as_trained()
    o = net.options
    assert (o.learning_rate, o.policy, o.momentum, o.burn_in, o.max_batches, o.shuffle) == (
        0.01,
        "linear",
        0.6,
        2,
        4,
        True,
    )
    assert (o.augment, o.zoom, o.mosaic_share, net.layers[2].opt.ignore_thresh) == ("yolov5", 0.1, 0.5, 0.7)


@pytest.mark.parametrize(
    ("hyp", "flags", "message"),
    [
        (
            "lrf: .1\nlearning_rat: 1\n",
            "",
            "h.yaml:2: learning_rat is not a hyperparameter of this network; did you mean",
        ),
        ("lrf: .1\nmomentum: fast\n", "", "h.yaml:2: [net] momentum=fast is not a number"),
        ("lr0: !!python/object/apply:os.getcwd []\n", "", "h.yaml:1: lr0 needs a number"),
        ("lr0: [1\n", "", "not valid YAML"),
        ("lr0=1\n", "", "write a colon in place of ="),
        ("lrf: .1\n", "-optimizer adamm", "optimizer=adamm is unknown; did you mean adam"),
        ("lrf: .1\n", "-set emadecay=1", "did you mean ema_decay"),
        ("lrf: .1\n", "-device 0,99", "there is no CUDA device"),
        ("device: 99\n", "", "there is no CUDA device 99"),
        ("lrf: .1\n", "-name a/b", "not a plain folder name"),
    ],
)
def test_bad_settings_are_named_before_anything_is_written(cli, hyp, flags, message):
    Path("h.yaml").write_text(hyp)
    assert message in cli(f"{TRAIN} -hyp h.yaml {flags}", fails=True).err
    assert not Path("runs").exists()


@pytest.mark.fault(20)
def test_running_out_of_memory_raises_subdivisions_and_keeps_the_batch(cli, monkeypatch):
    cli(f"{TRAIN} -subdivisions 2 -device cpu")
    expected, real = Path("out/m_final.weights").read_bytes(), darknet.nn.backprop.backward_fused

    def backward(outputs):
        real(outputs)
        if len(outputs[2]) > room:
            raise torch.OutOfMemoryError

    monkeypatch.setattr(darknet.nn.backprop, "backward_fused", backward)
    room = 2
    assert "now goes in 2 subdivisions" in cli(f"{TRAIN} -device cpu").err
    assert Path("out/m_final.weights").read_bytes() == expected
    room = 0
    assert "memory ran out at step 1" in cli(TRAIN, fails=True).err


@pytest.mark.fault(20)
def test_memory_is_judged_at_the_largest_size_and_batch_auto_fits_it(cli, monkeypatch):
    from darknet.train import memory

    settings(head="random=1")
    room = 6 * loaded("m.weights").weights_size() + 12 * 4.5 * (3 * 32 * 32 + 18 * 16)
    for module in ("loop", "cfg_edits"):
        monkeypatch.setattr(f"darknet.train.{module}.free_bytes", lambda _: room)
    assert "memory is short for mini-batches of 4 at 64 x 64" in cli(f"{TRAIN} -device cpu").err
    settings()
    Path("list.txt").write_text(Path("list.txt").read_text() * 64)
    batches = []
    for room in (room, 1e9):  # noqa: B007, B020
        cli(f"{TRAIN} -batch auto -project {len(batches)}")
        batches.append(as_trained(f"{len(batches)}/exp").options.batch)
    assert (batches, memory.free_bytes(torch.device("cpu")) > 1e8) == ([2, 32], True)


@pytest.mark.parametrize("augment", ["darknet", "yolov5"])
def test_the_cache_changes_no_byte_and_reads_each_picture_once(cli, monkeypatch, augment):
    cli(f"{TRAIN} -set augment={augment} -device cpu")
    expected, reads = Path("out/m_final.weights").read_bytes(), []
    monkeypatch.setattr("darknet.data.sampler.read_listed", lambda one, _: reads.append(one) or read_picture(one.path))
    cli(f"{TRAIN} -set augment={augment} -cache -device cpu")
    assert (Path("out/m_final.weights").read_bytes(), len(reads)) == (expected, 4)


@pytest.fixture
def spawning():
    """As on Windows and macOS, where a worker gets a pickled copy of the task."""
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


@pytest.mark.usefixtures("spawning")
@pytest.mark.parametrize(
    "command",
    ["detector train obj.data m.cfg -map -set augment=yolov5", "classifier train pets net.cfg -topk"],
    ids=["detector", "classifier"],
)
@pytest.mark.sweep(every=2)
def test_spawned_workers_make_the_same_batches(cli, build, command):
    build("[net] batch=2 max_batches=3 width=8 height=8 channels=3 [conv] filters=2 [avgpool] [softmax]")
    for name in ("cat", "dog"):
        shutil.copytree("d", f"pets/{name}")
    for workers in (0, 1):
        cli(f"{command} -cache -seed 1 -device cpu -workers {workers} -name w{workers}")
    assert rows("runs/train/w0") == rows("runs/train/w1") != []


@pytest.mark.usefixtures("spawning")
@pytest.mark.parametrize(("workers", "room"), [(0, 1e9), (3, 2.5e8)])
def test_the_cache_leaves_room_for_the_copies_of_spawned_workers(cli, monkeypatch, workers, room):
    rooms = []
    monkeypatch.setattr("darknet.train.loop.free_bytes", lambda _: 4e9)
    monkeypatch.setattr("darknet.train.loop.load_batches", lambda make, steps, _: (make(step) for step in steps))
    monkeypatch.setattr(Sampler, "fill_cache", lambda _, room: rooms.append(room) or 4)
    cli(f"{TRAIN} -cache -device cpu -workers {workers}")
    assert rooms == [room]


@pytest.mark.parametrize("words", ["can't allocate memory", "not enough memory"], ids=["posix", "windows"])
def test_the_cpu_allocators_failure_is_recognised(words):
    assert ran_out(RuntimeError(f"DefaultCPUAllocator: {words}: you tried to allocate 8 bytes."))


def test_a_deterministic_run_leaves_the_callers_strict_setting_as_it_was(cli):
    torch._C._set_deterministic_algorithms(True, warn_only=False)
    try:
        cli(f"{TRAIN} -deterministic -device cpu")
        assert torch.are_deterministic_algorithms_enabled()
        assert not torch.is_deterministic_algorithms_warn_only_enabled()
    finally:
        torch._C._set_deterministic_algorithms(False)


@pytest.mark.parametrize(("platform", "quoted"), [("linux", "'my runs'"), ("win32", '"my runs"')])
def test_the_command_to_resume_is_quoted_for_the_platforms_shell(monkeypatch, platform, quoted):
    monkeypatch.setattr("darknet.train.trainer.sys", SimpleNamespace(platform=platform))
    assert for_shell(Path("my runs")) == quoted


def test_shuffling_takes_each_picture_once_per_epoch():
    from darknet.data.box_set import read_box_set
    from darknet.formats.data_file import DataFile

    sampler = Sampler(read_box_set(DataFile("obj.data"), "train", 2), Resize(Shape(3, 16, 16)), 1, shuffle=True)
    epochs = ["".join(sampler.row(4 * e + n)[0]()[1].picture.path.stem for n in range(4)) for e in range(5)]
    assert ({"".join(sorted(one)) for one in epochs}, len(set(epochs)) > 1) == ({"abcd"}, True)


def test_keys_of_the_other_augmentation_are_not_ignored_in_silence(cli):
    Path("m.cfg").write_text(Path("m.cfg").read_text().replace("[net]\n", cfg_text("[net] degrees=10")))
    assert "degrees: no effect without augment=yolov5" in cli(TRAIN).err


@pytest.mark.parametrize("head", ["", "iou_loss=ciou", "loss=yolov5"])
def test_the_parts_of_the_loss_are_recorded_and_add_up(cli, head):
    settings(head=head)
    cli(f"{TRAIN} -subdivisions 2")
    for row in rows():
        parts = [float(row[f"train/{name}_loss"]) for name in ("box", "objectness", "class")]
        assert (min(parts) > 0, len(set(parts)), sum(parts)) == (True, 3, pytest.approx(float(row["train/loss"]), 1e-4))


def test_a_terminal_gets_one_bar_with_the_epoch(monkeypatch):
    from rich import progress

    notes, update = [], progress.Progress.update
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(
        progress.Progress,
        "update",
        lambda bar, task, **more: notes.append((bar, more["note"])) or update(bar, task, **more),
    )
    darknet.Trainer("obj.data", "m.cfg", epochs=3, batch=2, validate=True).run()
    bars, texts = zip(*notes, strict=True)
    assert len(set(bars)) == 1
    assert [text[:9] for text in texts if "loss" in text] == ["epoch 1/3", "epoch 2/3", "epoch 3/3"]
    assert texts[-1] == "mAP 2/2"
