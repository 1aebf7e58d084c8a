"""`python scripts/train.py CONFIG ...` is `dczero train CONFIG ...`."""

import sys

from dczero.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
