"""The learner's peers: two ways to take a GRPO step without trees. Both pack their rows without padding."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.functional import cross_entropy, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface, AutoModelForCausalLM

from elision.trainer.advantages import Advantages
from elision.trainer.fusion import fused
from elision.trainer.grpo import Grpo
from elision.trainer.logprobs import token_logprobs
from elision.trainer.rows import rows_of

LEARNING_RATE = 1e-5


@torch.compiler.disable
def row_attention(module, query, key, value, mask, *, rows, scaling, **_):
    lengths, bounds = rows.lengths, rows.bounds  # in an object, or each count of rows would be compiled anew
    if query.is_cuda:
        flat = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
        shape = bounds, bounds, max(lengths), max(lengths)
        output, *_ = torch.ops.aten._flash_attention_forward(*flat, *shape, 0.0, True, False, scale=scaling)
        return output[None], None
    rows = zip(*(tensor.split(lengths, dim=2) for tensor in (query, key, value)), strict=True)
    outputs = [
        scaled_dot_product_attention(*row, is_causal=True, scale=scaling, enable_gqa=True) for row in rows
    ]
    return torch.cat([output.transpose(1, 2) for output in outputs], dim=1), None


class Model(torch.nn.Module):
    def __init__(self, path, dtype, device):
        super().__init__()
        self.decoder = AutoModelForCausalLM.from_pretrained(path, attn_implementation="rows", dtype=dtype).to(
            device
        )
        for layer in self.decoder.model.layers:
            layer.forward = partial(fused(type(layer).forward, device), layer)

    def forward(self, ids, at, all_logits, **options):
        hidden, head = self.decoder.model(ids[None], use_cache=False, **options)[0][0], self.decoder.lm_head
        hidden, targets = (hidden, ids.roll(-1)) if all_logits else (hidden[at - 1], ids[at])
        if hidden.is_cuda:  # where they would not fit at once
            logprobs = token_logprobs(hidden, head.weight, targets, 1.0)
        else:
            logprobs = -cross_entropy(head(hidden), targets, reduction="none")
        return logprobs[at - 1] if all_logits else logprobs


class MergedRows:
    """Merges turns wherever a context extends the last, and takes logits at sampled positions only."""

    thrifty = True

    def __init__(self, path, settings):
        AttentionInterface.register("rows", row_attention)
        self.pack_tokens, self.device = settings.pack_tokens, "cuda" if settings.gpu else "cpu"
        self.policy, self.reference = (
            Model(path, dtype, self.device) for dtype in ("float32", settings.dtype)
        )
        self.reference.requires_grad_(False)
        if settings.gpu:
            precision = MixedPrecisionPolicy(torch.bfloat16, torch.float32, cast_forward_inputs=False)
            for layer in self.policy.decoder.model.layers:
                layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
                fully_shard(layer, mp_policy=precision)
            fully_shard(self.policy, mp_policy=precision)
        self.optimizer = torch.optim.AdamW(
            self.policy.parameters(), LEARNING_RATE, betas=(0.9, 0.95), fused=True
        )

    def rows(self, turns, advantages):
        return rows_of(turns, advantages)

    def step(self, group):
        packs, size = [[]], 0
        for episode, advantages in zip(group, Advantages().of(group), strict=True):
            for row in self.rows(episode.turns, advantages):
                if (size := size + len(row.ids)) > self.pack_tokens and packs[-1]:
                    packs.append([])
                    size = len(row.ids)
                packs[-1].append(row)
        sampled = sum(len(row.sampled) for rows in packs for row in rows)
        for rows in packs:
            with torch.no_grad():
                reference = self.logprobs(self.reference, rows)
                old = (
                    self.joined(r.logprobs for r in rows)
                    if self.thrifty
                    else self.logprobs(self.policy, rows)
                )
            advantages = self.joined(row.advantages for row in rows)
            loss = Grpo().terms(self.logprobs(self.policy, rows), old, reference, advantages)["loss"]
            (loss.sum() / sampled).backward()
        norm = torch.nn.utils.clip_grad_norm_(self.policy.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(norm), sum(len(row.ids) for rows in packs for row in rows)

    def joined(self, arrays):
        return torch.from_numpy(np.concatenate(list(arrays))).to(self.device)

    def logprobs(self, model, rows):
        lengths = [len(row.ids) for row in rows]
        starts = np.cumsum([0, *lengths], dtype=np.int32)
        ids = self.joined(row.ids for row in rows).long()
        at = self.joined(start + row.sampled for start, row in zip(starts, rows, strict=False))
        positions, bounds = self.joined(map(np.arange, lengths))[None], self.joined([starts])
        return model(
            ids,
            at,
            not self.thrifty,
            position_ids=positions,
            rows=SimpleNamespace(lengths=lengths, bounds=bounds),
        )


class PapersRecipe(MergedRows):
    """A row for the full trajectory and for each partial one, all logits, and a pass for the old policy."""

    thrifty = False

    def rows(self, turns, advantages):
        yield from rows_of(turns, advantages, "full")
        for index, turn in enumerate(turns):
            if turn.omits:
                alone = [
                    replace(other, omitted=(), empty_thought=other is turn) for other in turns[: index + 1]
                ]
                yield from rows_of(alone, advantages, "partial")
