"""The settings of a learner rank."""

from dataclasses import dataclass

from elision.trainer.lora import LoraSettings


@dataclass(frozen=True)
class LearnerSettings:
    dtype: str = "float32"
    """What the model computes in. Master weights are always float32: a small step vanishes in 16 bits."""
    gpu: bool = False
    max_context: int = 32768
    pack_tokens: int = 16384
    activation_checkpointing: bool = False
    weight_decay: float = 0.01
    max_grad_norm: float = 1.0
    lora: LoraSettings | None = None
    activation_offload: bool = False
    """Whether checkpointed activations may move to host memory. It implies `activation_checkpointing`."""
    shard_ranks: int = 0
    """How many consecutive ranks shard one replica of the model (HSDP). 0 means all ranks."""
    gpu_fraction: float = 1.0
    """The fraction of the GPU's total memory that this rank may occupy."""
    memory_target: float = 0.0
    """Layers are checkpointed or offloaded only while the estimate exceeds this fraction of that memory."""
