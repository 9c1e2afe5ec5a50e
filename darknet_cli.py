"""`python darknet_cli.py ...` is the `darknet_cli` command."""

import sys

from darknet.cli import main

if __name__ == "__main__":
    sys.exit(main())
