"""The settings of LoRA, apart from its layers, because PEFT takes seconds to import."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LoraSettings:
    rank: int = 16
    alpha: float = 32.0
    target_modules: str | tuple[str, ...] = "all-linear"
    """`all-linear`, a regular expression or module names, as in PEFT's `LoraConfig`."""
