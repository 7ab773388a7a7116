"""samesum for PyTorch. Importing this adds the backend "samesum" to torch.distributed."""

from samesum.torch._backend import ProcessGroup
from samesum.torch._export import Exported, export
from samesum.torch._grains import Grains
from samesum.torch._portable import UnsupportedOperator, portable

__all__ = ["Exported", "Grains", "ProcessGroup", "UnsupportedOperator", "export", "portable"]
