"""The pyspark.ml stages. `pytorch` and `tfkeras` hold all that depends on a framework."""

import sys

from .. import _binary

if _binary.archive():  # last, so that a cluster's own copies are preferred
    sys.path.append(str(_binary.unpacked() / _binary.VENDOR))
