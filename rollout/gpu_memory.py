"""Keeps a process within its fraction of a GPU's memory, so that two actors can share the GPU."""

import os

import torch

type Parts = dict[str, float]
"""A memory estimate, in bytes by purpose."""

GIB = 1 << 30
CUDA_OVERHEAD_BYTES = 2 * GIB
"""An allowance for what a process holds outside torch's allocator: CUDA's context and NCCL's buffers."""


def limit_gpu_memory(gpu_fraction: float) -> int:
    """Cap torch's allocator for the current GPU, and return the bytes that the process can occupy."""
    if not {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"} & os.environ.keys():
        # Tensors of ever different lengths would fragment segments of a fixed size.
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    share_bytes = int(gpu_fraction * total_bytes)
    allocator_bytes = max(share_bytes - CUDA_OVERHEAD_BYTES, share_bytes // 2)
    torch.cuda.set_per_process_memory_fraction(allocator_bytes / total_bytes)
    return min(share_bytes, free_bytes + torch.cuda.memory_reserved() + CUDA_OVERHEAD_BYTES)
