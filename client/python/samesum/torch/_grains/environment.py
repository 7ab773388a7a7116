"""What the bits of a run in PyTorch may follow."""

import torch

from samesum import _environment
from samesum.torch._portable import current

LIBRARIES = ("torch", "transformers", "peft", "timm", "torchvision", "accelerate", "lightning")
VARIABLES = ("MKL_CBWR", "MKL_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA", "CUBLAS_WORKSPACE_CONFIG")


def describe(device: torch.device) -> dict[str, object]:
    portable = current()
    found = _environment.describe(LIBRARIES, () if portable else VARIABLES)
    if device.type == "cuda":
        found |= {"GPU": torch.cuda.get_device_name(device), "CUDA": torch.version.cuda}
    if portable:
        return found | {
            "portable": "on",
            "precision": portable.precision,
            "instruction set": portable.isa,
        }
    return found | {
        "portable": "off",
        "instruction set": torch.backends.cpu.get_cpu_capability().lower(),
        "threads": torch.get_num_threads(),
        "deterministic algorithms": "on" if torch.are_deterministic_algorithms_enabled() else "off",
    }
