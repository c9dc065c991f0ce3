"""The floating-point operations that training needs, with each distinct token counted once."""

from typing import NamedTuple

from elision.trainer.packing import pack, plan


class ForwardFlops(NamedTuple):
    linear: int
    attention: int

    @property
    def total(self):
        return self.linear + self.attention

    def count_training(self, is_frozen):
        """Add the backward pass, without recomputation. Frozen weights need no gradient of their own."""
        return (2 if is_frozen else 3) * self.linear + 3 * self.attention


def count_forward_flops(rows, shape):
    """Attention counts only the keys that a token sees, and the head only the sampled tokens."""
    batch, width, layer_count = pack(plan(rows, 2**40)[0]), shape["hidden_size"], shape["num_hidden_layers"]
    queries, keys = (
        shape["head_dim"] * shape[name] for name in ("num_attention_heads", "num_key_value_heads")
    )
    layer_weights = width * (2 * queries + 2 * keys + 3 * shape["intermediate_size"])
    head_flops = 2 * width * shape["vocab_size"] * len(batch.targets)
    return ForwardFlops(
        2 * layer_weights * len(batch.ids) * layer_count + head_flops,
        4 * queries * int((batch.positions + 1).sum()) * layer_count,
    )
