"""The random models that the benchmarks share."""

import torch
from transformers import AutoModelForCausalLM, Qwen3Config
from transformers.utils.logging import disable_progress_bar

SMALL = {
    "vocab_size": 2048,
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
}
QWEN3_4B = {
    "vocab_size": 151936,
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
}

QWEN3_8B = QWEN3_4B | {"hidden_size": 4096, "intermediate_size": 12288, "tie_word_embeddings": False}


def create_config(shape):
    return Qwen3Config(**{"tie_word_embeddings": True} | shape)


def save(folder, shape, dtype="float32", device="cpu"):
    disable_progress_bar()
    torch.manual_seed(0)
    with torch.device(device):
        AutoModelForCausalLM.from_config(create_config(shape), dtype=dtype).save_pretrained(folder)
