"""Write NAME.cfg, NAME.weights and NAME.names from a detector's .pt: YOLOv5 (v4.0 to v7.0), YOLOv5u, YOLOv8, YOLO11 or
YOLO26. Or from a ResNet in timm's or torchvision's layout: a file, or a name on Hugging Face.
Nothing in the file is run.

  darknet_cli import yolov5s.pt -out v5
  darknet_cli import yolo11n.pt -out v11
  darknet_cli import timm/resnet18.a1_in1k -out resnet18
"""

from pathlib import Path

from darknet.cli.arguments import Args, Parser
from darknet.cli.rewriting import add_output_flags, model_files, write_model


def add_arguments(parser: Parser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a file, or OWNER/MODEL")
    add_output_flags(parser, "the source's")


def run(args: Args) -> None:
    files = model_files(args.out or Path(args.source).stem, args.overwrite, [Path(args.source)])
    from darknet.importers.dispatch import import_model

    write_model(files, import_model(args.source))
