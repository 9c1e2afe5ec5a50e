"""Train a classifier. DATA is a .data file, or a folder with a folder per class (or with train/ and valid/ of those).

darknet_cli classifier train cifar.data cifar-small -topk
darknet_cli classifier train flowers/ my.cfg darknet19.conv.23 -epochs 30
"""

from darknet.cli.arguments import Args, Parser
from darknet.cli.files import sort_files
from darknet.cli.training_flags import add_training_flags

_EPOCHS_BETWEEN_SCORES, _LEAST_STEPS_BETWEEN_SCORES = 2, 100


def add_arguments(parser: Parser) -> None:
    parser.files("DATA CFG [WEIGHTS]")
    parser.flag("topk", "measure accuracy on the validation pictures now and then, and keep the best weights")
    parser.ignored("show_imgs")
    add_training_flags(parser)


def run(args: Args) -> None:
    files = sort_files(args.files, "data cfg", "weights")
    from darknet.cli.training import Run
    from darknet.data.class_set import ClassSet
    from darknet.infer.classifier import class_count
    from darknet.train.classification import ClassificationTask

    data, run = ClassSet(files["data"]), Run(args, files)
    classes = class_count(run.net)
    samples = data.samples("train", classes)
    valid = data.samples(data.validation_key(), classes) if args.topk else []
    net = run.prepare(len(samples))
    task = ClassificationTask(net, samples, valid, data.top(min(5, classes)), run.seed)
    if args.topk:
        task.score_every = max(
            _LEAST_STEPS_BETWEEN_SCORES, _EPOCHS_BETWEEN_SCORES * len(samples) // net.options.update_batch
        )
    run.train(task, data.data)
