import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer

from elision.trainer import checkpoint, weights
from elision.trainer.advantages import Advantages
from elision.trainer.broadcast import broadcast
from elision.trainer.grpo import Grpo
from elision.trainer.learner import Learner, LearnerSettings
from elision.trainer.lora import LoraSettings
from elision.trainer.preference import Depo
from tests.episodes import episode_of, random_groups
from tests.models import save_random_model
from tests.rollout.generators.contract import exporter
from tests.trainer.oracle import (
    assert_same,
    compute_lora_gradient,
    compute_peft_gradient,
    gradient_of,
    plain_gradient,
    plain_preference,
)

CASES = {"a row a pack": 1, "small packs": 150, "one pack a rank": 10**5}
LORA = LoraSettings(rank=3, alpha=5)  # the two ranks get shards of different sizes
ONE_ROW = [episode_of([([1, 2, 3], [4, 5])])]


def train(learner):
    return learner.reinforce(random_groups(5), Advantages("dual"), Grpo(beta=0.05, temperature=0.6))


def run_rank(rank, model, reference, folder):
    dist.init_process_group("gloo", store=dist.FileStore(f"{folder}/store", 2), rank=int(rank), world_size=2)
    learner = Learner(model, LearnerSettings())
    results = {"one row": (learner.imitate(ONE_ROW)["loss"], gradient_of(learner))}
    results["broadcast"] = [m.decode() for m in broadcast([b"ab", b"", b"c"] if rank == "0" else [])]
    learner = Learner(model, LearnerSettings(pack_tokens=150), reference)
    results["preference"] = (
        learner.prefer(random_groups(5), Depo(beta=0.05), 0.6)["loss"],
        gradient_of(learner),
    )
    learner = Learner(model, LearnerSettings(pack_tokens=150, lora=LORA, activation_offload=True), model)
    results["lora"] = compute_lora_gradient(learner, random_groups(5))
    learner = Learner(model, LearnerSettings(pack_tokens=150, shard_ranks=1), reference)
    results["replicas"] = train(learner)["loss"], gradient_of(learner)
    for case, pack_tokens in CASES.items():
        learner = Learner(model, LearnerSettings(pack_tokens=pack_tokens), reference)
        results[case] = train(learner)["loss"], gradient_of(learner)
    learner.update(1e-3)
    written = checkpoint.save(learner, f"{folder}/checkpoint")
    train(learner)  # while it is being written
    learner.update(1e-3)
    written()
    weights.BUCKET_BYTES = 50_000
    source = exporter(learner)
    manifest = source.export(1)
    results["buckets"] = [bucket.index for bucket in manifest.buckets]
    source.write(manifest, AutoTokenizer.from_pretrained(model), Path(folder))
    results["weights"] = {name: p.detach().full_tensor() for name, p in learner.policy.named_parameters()}
    torch.save(results, f"{folder}/{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def folder(tmp_path_factory, model_path):
    folder = tmp_path_factory.mktemp("ranks")
    reference = save_random_model(folder / "reference", seed=1)
    command = [sys.executable, "-m", "tests.trainer.test_two_ranks"]
    ranks = [subprocess.Popen([*command, rank, model_path, reference, folder]) for rank in "01"]
    try:
        assert [rank.wait(timeout=240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return folder


@pytest.mark.parametrize("case", [*CASES, "replicas"])
def test_two_ranks_give_the_gradient_of_separate_rows(folder, model_path, case):
    plain = plain_gradient(model_path, folder / "reference", random_groups(5), "dual", 0.05, 0.6)
    for rank in "01":
        assert_same(torch.load(folder / f"{rank}.pt")[case], plain)


def test_two_ranks_give_the_gradient_of_peft(folder, model_path):
    expected = compute_peft_gradient(model_path, random_groups(5), LORA)
    for rank in "01":
        assert_same(torch.load(folder / f"{rank}.pt")["lora"], expected)


def test_a_preference_sums_an_episode_over_ranks(folder, model_path):
    plain = plain_preference(model_path, folder / "reference", random_groups(5), Depo(beta=0.05), 0.6)
    for rank in "01":
        assert_same(torch.load(folder / f"{rank}.pt")["preference"], plain)


def test_a_rank_without_tokens_changes_nothing(folder, model_path, one_rank):
    learner = Learner(model_path, LearnerSettings())
    alone = learner.imitate(ONE_ROW)["loss"], gradient_of(learner)
    for rank in "01":
        assert_same(torch.load(folder / f"{rank}.pt")["one row"], alone)


def test_every_rank_gets_the_messages_of_rank_0(folder):
    assert [torch.load(folder / f"{rank}.pt")["broadcast"] for rank in "01"] == [["ab", "", "c"]] * 2


def test_one_rank_resumes_from_two(folder, model_path, one_rank):
    learner = Learner(model_path, LearnerSettings(), folder / "reference")
    checkpoint.load(learner, folder / "checkpoint")
    train(learner)
    learner.update(1e-3)
    ours = {name: p.detach().full_tensor() for name, p in learner.policy.named_parameters()}
    torch.testing.assert_close(ours, torch.load(folder / "0.pt")["weights"], rtol=0, atol=5e-5)


def test_the_ranks_take_turns_at_the_buckets_and_write_one_model(folder):
    first, second = (torch.load(folder / f"{rank}.pt") for rank in "01")
    assert (first["buckets"][:2], second["buckets"][:2]) == ([0, 2], [1, 3])
    stock = {
        f"model.{name}": p for name, p in AutoModelForCausalLM.from_pretrained(folder).named_parameters()
    }
    torch.testing.assert_close(stock, first["weights"], rtol=0, atol=0)


if __name__ == "__main__":
    torch.set_num_threads(1)
    run_rank(*sys.argv[1:])
