"""Train a detector, from scratch, from a backbone, or on from saved weights. Weights go to the .data file's `backup`.

darknet_cli detector train obj.data yolo-obj.cfg yolov4-tiny.conv.29 -map
darknet_cli detector train obj.data yolo-obj.cfg backup/yolo-obj_last.weights -map
"""

from darknet.cli.arguments import COUNT, Args, Parser
from darknet.cli.detector_map import add_metric_flags
from darknet.cli.files import sort_files
from darknet.cli.training_flags import add_training_flags

_LEAST_STEPS_BETWEEN_MAPS = 100


def add_arguments(parser: Parser) -> None:
    parser.files("DATA CFG [WEIGHTS]")
    parser.flag("map", "measure mAP on the `valid` list now and then, and keep the best weights")
    parser.flag("mAP_epochs", "passes between those measurements", COUNT, 4, metavar="N")
    add_metric_flags(parser)
    parser.flag("show_imgs", "write the first batch, with its boxes, into augmented/")
    add_training_flags(parser)


def run(args: Args) -> None:
    files = sort_files(args.files, "data cfg", "weights")
    from pathlib import Path

    from darknet.cli.opening import names_file
    from darknet.cli.training import Run
    from darknet.data.box_set import read_box_set, read_difficult
    from darknet.formats.data_file import DataFile
    from darknet.infer.detector import detector_classes
    from darknet.infer.loading import class_names
    from darknet.train.detection import DetectionTask, Validation

    data, run = DataFile(files["data"]), Run(args, files)
    classes, class_map = detector_classes(run.net), getattr(run.net._heads[-1], "class_map", None)
    data.check_classes(classes, run.net.path)
    names = class_names(names_file(data), classes, run.net.path)
    samples = read_box_set(data, "train", classes if class_map is None else len(class_map))
    net = run.prepare(len(samples))
    task = DetectionTask(net, samples, run.seed)
    if args.map:
        valid = read_box_set(data, data.validation_key(), classes)
        task.validation = Validation(
            valid, read_difficult(data, classes), names, args.thresh, args.iou_thresh, args.points
        )
        task.score_every = max(_LEAST_STEPS_BETWEEN_MAPS, args.mAP_epochs * len(samples) // net.options.update_batch)
    if args.show_imgs:
        task.draw_batch(net.iteration, names, Path("augmented"))
    run.train(task, data)
