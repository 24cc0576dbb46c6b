"""asv's view of the catalogue: time, peak memory and error of fastml on each workload."""

import sys
from pathlib import Path

# The folder above, not the checkout's root, which would shadow the commit that asv installed.
sys.path.insert(0, str(Path(__file__).parents[1]))
