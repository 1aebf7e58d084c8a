"""`python -m dczero`."""

import os
import sys

# Python puts the working folder first on the path, where a user's own `envs/` would hide ours.
if sys.path[0] == os.getcwd():
    sys.path.append(sys.path.pop(0))

from dczero.cli.main import main

sys.exit(main())
