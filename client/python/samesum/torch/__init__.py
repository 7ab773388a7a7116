"""samesum for PyTorch. Importing this adds the backend "samesum" to torch.distributed."""

from samesum.torch._backend import ProcessGroup
from samesum.torch._export import Exported, export
from samesum.torch._grains.batches import Rows
from samesum.torch._grains.grains import Grains
from samesum.torch._grains.loader import GrainLoader
from samesum.torch._grains.means import Mean
from samesum.torch._portable import UnsupportedOperator, portable

__all__ = [
    "Exported",
    "GrainLoader",
    "Grains",
    "Mean",
    "ProcessGroup",
    "Rows",
    "UnsupportedOperator",
    "export",
    "portable",
]
