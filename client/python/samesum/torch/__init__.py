"""samesum for PyTorch. Importing this adds the backend "samesum" to torch.distributed."""

from samesum.torch._backend import ProcessGroup
from samesum.torch._export import Exported, export
from samesum.torch._grains import Grains

__all__ = ["Exported", "Grains", "ProcessGroup", "export"]
