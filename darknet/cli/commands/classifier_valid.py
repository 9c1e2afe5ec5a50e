"""Running top-1 and top-k accuracy on the validation pictures. DATA is a .data file or a folder of class folders.

darknet_cli classifier valid cifar.data cifar-small backup/cifar-small_final.weights
"""

from pathlib import Path

from darknet.cli.arguments import COUNT, Args, Parser
from darknet.cli.files import sort_files
from darknet.formats.runs import splitter_of


def add_arguments(parser: Parser) -> None:
    parser.files("DATA CFG WEIGHTS")
    parser.flag("t", "the k of top-k; by default the .data file's `top`", COUNT, metavar="K")
    parser.flag(
        "names", "the model's class names, one per line, if they are not the ones saved with it", Path, metavar="FILE"
    )
    parser.picture_flags()


def run(args: Args) -> None:
    files = sort_files(args.files, "data cfg", "weights", whole_model=True)
    from darknet.cli.load_model import open_classifier
    from darknet.data.class_set import ClassSet
    from darknet.metrics.evaluation import running_accuracy

    data = ClassSet(files["data"], splitter_of(files.get("weights")))
    classifier, top = open_classifier(args, files, args.names or ()), args.t or data.top(1)
    own_names = classifier.names if args.names else classifier.model.names  # any beside the cfg may be another set's
    samples = data.samples_for(own_names or list(map(str, range(classifier.model.classes))))
    for index, first, among in running_accuracy(classifier, samples, top):
        print(f"{index}: top 1: {first:f}, top {top}: {among:f}")
