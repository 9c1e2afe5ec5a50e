"""The likeliest classes of pictures. A SOURCE is a picture, a folder, a glob pattern or a list; without one, paths are
read from stdin.

  darknet_cli classifier predict cifar.data cifar-small backup/cifar-small_final.weights photo.jpg -t 3
"""

import time
from pathlib import Path

from darknet.cli.arguments import COUNT, Args, Parser
from darknet.cli.files import Files, sort_files
from darknet.common.terminal import one_line
from darknet.formats.class_names import is_renumbered


def add_arguments(parser: Parser, usage: str = "DATA CFG WEIGHTS [SOURCE ...]") -> None:
    parser.files(usage)
    parser.flag(
        "t", "how many classes to print; by default the .data file's `top` or 1, and without one 5", COUNT, metavar="K"
    )
    parser.flag("names", "the class names, one per line", Path, metavar="FILE")
    parser.picture_flags()


def run(args: Args) -> int:
    return predict(args, sort_files(args.files, "data cfg", "weights", more=True, whole_model=True))


def predict(args: Args, files: Files) -> int:
    from darknet.cli.load_model import open_classifier
    from darknet.data.class_set import ClassSet
    from darknet.media.picture_stream import PictureStream

    stream = PictureStream(files.rest)
    data = ClassSet(files["data"]) if files.get("data") else None
    names = args.names or (data.labels(shown=True) if data else None)
    classifier = open_classifier(args, files, names)
    if not args.names and is_renumbered(classifier.model.names, classifier.names):
        classifier.names = list(classifier.model.names)
    top = args.t or (data.top(1) if data and data.data else 5)
    for picture, pixels in stream.read(classifier.model.resize):
        start = time.perf_counter()
        chances = classifier.predict(pixels)
        print(f"{one_line(picture.name)}: Predicted in {1000 * (time.perf_counter() - start):f} milli-seconds.")
        best = (-chances).argsort(kind="stable")[:top]
        print("\n".join(f"{classifier.names[index]}: {chances[index]:f}" for index in best), flush=True)
    return stream.status
