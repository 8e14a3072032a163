"""Set before anything heavy is imported, for this process and the hundreds that the suite starts."""

import os
import sys

sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads spin while numpy loads
