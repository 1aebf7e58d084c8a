"""The same as `dczero regret`."""

import sys

from dczero.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["regret", *sys.argv[1:]]))
