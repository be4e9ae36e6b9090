"""`python -m tests.routed FOLDER` simulates the routed design that `litenpu build` left there."""

import sys
from pathlib import Path

from tests.routed.probe import simulate

print(simulate(Path(sys.argv[1]).resolve()))
