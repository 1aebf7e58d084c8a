"""The same as `dczero reproduce`."""

import sys

from dczero.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["reproduce", *sys.argv[1:]]))
