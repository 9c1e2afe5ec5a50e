"""Mean average precision on DATA's validation pictures, as Darknet and as COCO compute it.
With -int8 and one model, the change from float32 is printed too. Under torchrun, the processes share the pictures.
Several models, or several weights of one cfg, are compared in one table.

  darknet_cli detector map obj.data yolo-obj.cfg backup/yolo-obj_best.weights -iou_thresh 0.75
  darknet_cli detector map obj.data runs/train/exp runs/train/exp2 fast.dkengine -csv scores.csv
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from darknet.cli.arguments import FRACTION, WHOLE, Args, Parser
from darknet.cli.files import Files, sort_models
from darknet.common.errors import DarknetError
from darknet.common.sharding import Shard
from darknet.formats.csv_table import write_csv
from darknet.formats.output_file import write_text
from darknet.formats.replacing import check_result_files

if TYPE_CHECKING:
    from darknet.metrics.detection import Scores


def add_metric_flags(parser: Parser) -> None:
    parser.flag("iou_thresh", "the IoU above which a detection matches a truth", FRACTION, 0.5)
    parser.flag(
        "thresh", "the score threshold for TP, FP, precision and recall; AP does not depend on it", FRACTION, 0.25
    )
    parser.flag("points", "recall points: 11 for VOC2007, 101 as in COCO, 0 for the area under the curve", WHOLE, 0)
    parser.flag("single_cls", "merge all classes into one")


def add_evaluation_arguments(parser: Parser) -> None:
    parser.files("DATA CFG WEIGHTS")
    parser.flag("letter_box", "keep each picture's aspect and pad it")
    parser.flag(
        "names", "the model's class names, one per line, if they are not the ones saved with it", Path, metavar="FILE"
    )
    parser.detection_flags()


def add_arguments(parser: Parser) -> None:
    add_metric_flags(parser)
    parser.flag(
        "report", "write a page of scores and mistakes, and a CSV of each picture's counts", Path, metavar="DIR"
    )
    parser.flag("out", "write the scores as JSON", Path, metavar="FILE")
    parser.flag("csv", "write a table with a row for each model and class", Path, metavar="FILE")
    parser.flag("split", "the pictures to score on", str, "valid", choices=["valid", "train"])
    parser.flag("classes", "only these, by name or number", str, metavar="A,B")
    parser.flag(
        "nms", "the overlap above which the weaker box goes (default: Darknet's 0.45, and 0.6 for COCO)", FRACTION
    )
    parser.aim_flags()
    add_evaluation_arguments(parser)


def _scores(args: Args, files: Files, shard: Shard, report: Path | None, **fixed: None) -> Scores:
    from darknet.cli.load_model import open_for_scoring

    detector = open_for_scoring(args, files, **fixed)
    if args.int8 and detector.model.came_as_int8:
        fix = "leave -int8 out, or give the cfg and weights to see what INT8 costs"
        raise DarknetError(f"this file is INT8 already, and has no float32 to compare with; {fix}", files["cfg"])
    options = {
        name: getattr(args, name)
        for name in ("thresh", "iou_thresh", "nms", "points", "single_cls", "precision", "recall")
    }
    return detector.evaluate(files["data"], args.split, classes=args.classes, report=report, shard=shard, **options)


def _write(args: Args, by_model: dict[str, Scores]) -> None:
    if args.out:
        records = [{"model": name, **own.summary(), "classes": own.to_dicts()} for name, own in by_model.items()]
        write_text(args.out, json.dumps(records, indent=1) + "\n")
    if args.csv:
        rows = [{"model": name} | row for name, own in by_model.items() for row in own.to_dicts()]
        write_csv(args.csv, list(rows[0]), (row.values() for row in rows))


def _print_comparison(by_model: dict[str, Scores]) -> None:
    from darknet.common.table import print_table

    summaries = {name: scores.summary() for name, scores in by_model.items()}
    further = ["keypoint error>"] * any("keypoint_error" in own for own in summaries.values())
    rows = (
        [name, *("-" if value is None else f"{value:.4f}" for value in own.values())] for name, own in summaries.items()
    )
    print_table(
        ["model", "mAP>", "COCO AP50>", "COCO AP50:95>", "precision>", "recall>", "best -thresh>", *further], rows
    )


def print_thresholds(scores: Scores) -> None:
    from darknet.common.table import print_table

    rows = (row.values() for row in scores.threshold_rows())
    cells = ([name, *("-" if own is None else f"{own:.2f}" for own in values)] for name, *values in rows)
    print_table(["class", "threshold>", "precision>", "recall>"], cells)


def run(args: Args) -> None:
    models = {str(files.get("weights") or files["cfg"]): files for files in sort_models(args.files)}
    first = next(iter(models.values()))
    if args.report and len(models) > 1:
        args.refuse("-report is of one model; name only that")
    inputs = [path for files in models.values() for path in files.roles.values()]
    check_result_files(args.out, "model", args.csv, "model,class_id,", inputs)
    from darknet.cli.load_model import own_shard

    with own_shard() as shard:
        by_model = {name: _scores(args, files, shard, args.report) for name, files in models.items()}
        exact = _scores(args, first, shard, None, int8=None) if args.int8 and len(models) == 1 else None
    if shard.rank > 0:
        return
    from darknet.metrics.detection import changes
    from darknet.metrics.report_page import PAGE

    _write(args, by_model)
    scores = next(iter(by_model.values()))
    if len(models) > 1:
        _print_comparison(by_model)
    else:
        print("", *scores.lines(), sep="\n")
    for name, own in by_model.items() if (args.precision, args.recall) != (None, None) else ():
        print("", f"Thresholds of {name} for {own.aim}:", sep="\n")
        print_thresholds(own)
    if args.report:
        print(f"The report is {args.report / PAGE}", file=sys.stderr)
    if exact:
        print("", "What INT8 changes:", *changes(exact, scores, args.iou_thresh), sep="\n")
