"""Small random models, and stock transformers as the judge of their log-probs."""

from functools import cache

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from elision.trainer.tiny_model import build_tokenizer

CORPUS = ["look around and open the door, then take the red key", "there is a page of text here"]


def save_random_model(folder, kind="qwen3", seed=0, **changes):
    tokenizer = build_tokenizer(CORPUS)
    options = {
        "vocab_size": len(tokenizer),
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "tie_word_embeddings": True,
        "initializer_range": 0.1,  # so that a wrong context clearly changes the log-probs
        "pad_token_id": None,
    }
    torch.manual_seed(seed)
    AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **options | changes)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@cache
def stock_model(path):
    return AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)


def stock_logprobs(model, context, sampled, temperature=1.0):
    ids = torch.tensor([*map(int, context), *map(int, sampled)])
    logprobs = (model(ids[None]).logits[0, len(context) - 1 : -1] / temperature).log_softmax(-1)
    return logprobs.gather(1, ids[len(context) :, None])[:, 0]


@torch.no_grad()
def largest_gap(path_of_version, context, sampled, logprobs, versions, temperature):
    """How far recorded log-probs are from those of stock transformers, each on its own version's weights."""
    versions, logprobs = torch.tensor(list(versions)), torch.tensor(list(logprobs))
    gaps = []
    for version in versions.unique().tolist():
        expected = stock_logprobs(stock_model(path_of_version(version)), context, sampled, temperature)
        gaps.append((expected - logprobs)[versions == version].abs().max().item())
    return max(gaps)
