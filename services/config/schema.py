"""Every key of a recipe, with its default, its range and its meaning."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from elision.rollout.context import POLICIES
from elision.rollout.diet.reducer import REDUCERS
from elision.rollout.ledger import COUNTS
from elision.rollout.rewards import OMISSION_REWARDS
from elision.trainer.advantages import ADVANTAGES, SAMPLINGS


@dataclass(frozen=True)
class Rule:
    doc: str
    low: float = -math.inf
    high: float = math.inf
    above: float = -math.inf
    choices: Collection[str] = ()


def key[T](default: T, doc: str, **limits: Any) -> T:
    return field(default=default, metadata={"rule": Rule(doc, **limits)})


def table(doc: str) -> dict[str, Any]:
    return field(default_factory=dict, metadata={"rule": Rule(doc)})


def _or_your_own(names: Collection[str]) -> str:
    return "".join(f"`{name}`, " for name in names) + "an entry point's name or `module:Class`"


@dataclass
class Run:
    dir: str = key("", "The run folder. By default `runs/` and the recipe's name")
    seed: int = key(0, "Seeds the task order, the cold start and sampling", low=0, high=2**32 - 1)
    steps: int = key(100, "Optimiser steps of RL", low=0)
    checkpoint_every: int = key(10, "Steps between checkpoints. The last step has one too", low=1)
    keep_weights: Any = key(2, "How many checkpoints' weights to keep beside version 0, or `all` versions")
    silence_seconds: float = key(10.0, "A role whose process does not answer for this long is lost", low=1)
    stuck_seconds: float = key(300.0, "So is one that answers, and gets no further with its work", low=1)
    stall_seconds: float = key(3600.0, "The longest that a role may take over a call, or be missing", above=0)
    max_restarts: int = key(
        5, "How often in a row a role is replaced with no work done, before the run ends", low=0
    )
    scale_seconds: float = key(60.0, "The time that each decision to grow or shrink looks back on", low=1)
    tensorboard: bool = key(
        False, "Also write the metrics for TensorBoard, to `tensorboard` in the run folder"
    )
    wandb_project: str | None = key(None, "Also send them to this project of Weights & Biases")


@dataclass
class Tiny:
    width: int = key(64, "Hidden size, a multiple of 32", low=32, high=1024)
    layers: int = key(3, "Decoder layers", low=1, high=32)


@dataclass
class Lora:
    rank: int = key(16, "Rank of each adapter", low=1, high=1024)
    alpha: float = key(32.0, "An adapter's output is multiplied by `alpha / rank`", above=0)
    target_modules: Any = key(
        "all-linear", "The linear layers to adapt: `all-linear`, a list of names or a regular expression"
    )


@dataclass
class Model:
    path: str | None = key(None, "A Hugging Face model: its name on the hub, or a folder")
    revision: str | None = key(None, "A branch, tag or commit of `model.path` on the hub")
    lora: Lora | None = key(None, "Train LoRA adapters on a frozen base. `null` trains every weight")
    tiny: Tiny | None = key(None, "Without `model.path`, a Qwen3 of this size is built for the cold start")
    dtype: str = key("float32", "What generators and learner compute in", choices=("float32", "bfloat16"))


@dataclass
class Ray:
    address: str | None = key(None, "A running Ray cluster. Without it a private one starts")
    role_cpus: float = key(0.25, "CPUs that each role reserves on that cluster", low=0, high=1024)
    runtime_env: dict[str, Any] = table("Ray's `runtime_env` for every role, such as your own `py_modules`")
    metrics_port: int | None = key(
        None, "Where a private Ray serves Prometheus metrics, on loopback", low=1, high=65535
    )


@dataclass
class Env:
    name: str = key("babyai", "A built-in name, an entry point's name, `module:Class` or a URL")
    options: dict[str, Any] = table("Keyword arguments of the environment's class")
    mix: dict[str, Any] = table(
        "Several environments by label, each with its own `env` keys, in place of one"
    )
    external: bool = key(
        False, "Your own program plays its tasks, through the gateway, and gives the rewards"
    )
    weight: float = key(1.0, "An environment's share of a mix's tasks, relative to the others'", above=0)
    max_turns: int | None = key(
        None, "Turns in an episode. By default the environment's own", low=1, high=10**4
    )
    hosts: int = key(1, "Environment servers", low=1, high=1024)
    max_hosts: int | None = key(None, "How many they may grow to in RL", low=1, high=1024)
    resources: dict[str, Any] = table("Ray's custom resources that each host takes on a cluster")
    cpus: float | None = key(
        None, "CPUs that each host reserves on a cluster. By default `ray.role_cpus`", low=0
    )
    gpus: float = key(0.0, "GPUs of each host", low=0, high=1024)
    memory_gb: float | None = key(
        None, "Memory of each host's process. By default it may grow by a quarter of the machine's", above=0
    )
    runtime_env: dict[str, Any] = table("Ray's `runtime_env` for the hosts, such as their own `pip` packages")
    timeout_seconds: float = key(120.0, "The deadline of a reset or a step", above=0, high=10**6)
    patience_seconds: float = key(
        600.0, "How long every environment may be paused before the run ends", low=0
    )


def environments(env: Env) -> dict[str, Env]:
    """A run's environments by label. A single one has its name as its label."""
    return {label: Env(**keys) for label, keys in env.mix.items()} or {env.name: env}


@dataclass
class Context:
    policy: str = key("omit", f"What may edit an episode's context: {_or_your_own(POLICIES)}")
    options: dict[str, Any] = table("The context policy's own options")


@dataclass
class Rollout:
    workers: int = key(1, "Processes that run the agent loop", low=1, high=1024)
    max_workers: int | None = key(None, "How many they may grow to in RL", low=1, high=1024)
    resources: dict[str, Any] = table("Ray's custom resources that each worker takes on a cluster")
    max_turn_tokens: int = key(2048, "Tokens sampled in a turn", low=1)
    max_episode_tokens: int = key(32768, "Tokens sampled in an episode", low=1)
    max_context: int = key(32768, "A turn's context with what it samples", low=16)


@dataclass
class Generator:
    engine: str = key(
        "auto", "`auto` is vLLM where it is installed and has a GPU", choices=("auto", "vllm", "torch")
    )
    replicas: int = key(1, "Generators", low=1, high=1024)
    max_replicas: int | None = key(None, "How many they may grow to in RL", low=1, high=1024)
    gpus: float = key(
        0.0, "GPUs of each generator: a fraction of one, or several for tensor parallelism", low=0, high=16
    )
    engine_args: dict[str, Any] = table(
        "More arguments of vLLM's engine. `gpu_memory_utilization` is a fraction of the generator's GPU share"
    )
    resources: dict[str, Any] = table("Ray's custom resources that each generator takes on a cluster")
    temperature: float = key(1.0, "Sampling temperature in training", low=0.01, high=10)
    max_batch: int = key(256, "Turns that one generator samples at once", low=1)


@dataclass
class Buffer:
    capacity_tokens: int = key(100_000_000, "Admission pauses while this many tokens wait", low=1)
    straggler_seconds: float = key(600.0, "How long a late group may hold up a step", low=0)
    keep_gb: float = key(
        100.0, "Past this size, the oldest turns that no checkpoint needs are deleted", above=0
    )
    resources: dict[str, Any] = table("Ray's custom resources that the buffer takes on a cluster")


@dataclass
class Learner:
    ranks: int = key(1, "FSDP ranks", low=1, high=1024)
    min_ranks: int = key(
        1, "The fewest that go on after a loss, until there is room for all", low=1, high=1024
    )
    gpus: float = key(0.0, "GPUs of each rank: 0, 1 or a fraction of one", low=0, high=1)
    shard_ranks: int | None = key(
        None, "Ranks that shard one replica (HSDP). By default those of the fewest nodes that hold it", low=1
    )
    resources: dict[str, Any] = table("Ray's custom resources that each rank takes on a cluster")
    learning_rate: float = key(5e-7, "AdamW's rate in RL", low=0, high=1)
    anneal: bool = key(False, "Lower that rate linearly to 0 over `run.steps`")
    weight_decay: float = key(0.01, "AdamW's weight decay", low=0, high=1)
    max_grad_norm: float = key(1.0, "The gradient is clipped to this norm", above=0)
    pack_tokens: int = key(16384, "Tokens in one pass. It changes memory and speed, not the result", low=1)
    activation_checkpointing: bool = key(
        False, "Recompute each layer except its attention in backward, to save memory"
    )
    activation_offload: bool = key(False, "Checkpoint activations, and keep the checkpoints in host memory")
    memory_target: float = key(
        0.0,
        "Checkpoint and offload only enough layers to fit this fraction of a rank's GPU memory. 0 is all",
        low=0,
        high=1,
    )


@dataclass
class Algorithm:
    method: str = key("grpo", "The loss. The other two are baselines", choices=("grpo", "depo", "tool_light"))
    group_size: int = key(8, "Episodes of one task", low=2, high=1024)
    groups_per_step: int = key(8, "Groups in an optimiser step", low=1, high=10**4)
    max_staleness: int = key(2, "Steps that a token may lag the weights it trains", low=0, high=100)
    mu: float = key(0.2, "The omission reward's share of the reward", low=0, high=1)
    omission_reward: str = key("cost", f"What omission is paid for: {_or_your_own(OMISSION_REWARDS)}")
    prices: Any = key("default", "The `cost` reward's prices: `default`, `flat` or a table")
    sampling: str = key("tree", "Which trajectories are trained, and on what advantage", choices=SAMPLINGS)
    advantage: str = key("task", "Which reward's spread divides the advantage", choices=ADVANTAGES)
    min_spread: float = key(0.02, "The least that `task` divides by", above=0)
    clip: float = key(0.2, "How far the importance ratio may be from 1", above=0, high=1)
    beta: float = key(0.001, "Weight of the KL term. At 0 no reference model is loaded", low=0)
    preference_beta: float | None = key(None, "β of `depo` or `tool_light`. By default 0.2 and 0.1", above=0)
    depo_alpha: float = key(2.0, "Weight of DEPO's bonus for few tokens and few turns", low=0)

    @property
    def needs_reference(self) -> bool:
        return bool(self.beta) or self.method != "grpo"


@dataclass
class ColdStart:
    data: str = key(
        "auto", "`expert`, `synthesized` or a file. `auto` is the synthesized samples if there are any"
    )
    single_turn: bool = key(True, "Train on the data's single-turn samples")
    multi_turn: bool = key(True, "Train on its multi-turn samples")
    episodes: int = key(2000, "The most training tasks that the expert plays", low=1)
    steps: int = key(200, "Optimiser steps", low=1)
    batch_size: int = key(16, "Episodes or samples in a step", low=1, high=10**4)
    learning_rate: float = key(1e-5, "The peak rate", above=0, high=1)
    omit_thoughts: float = key(0.3, "The share of the expert's turns with an empty thought", low=0, high=1)
    omit_observations: float = key(0.3, "The share of its turns that omit an observation", low=0, high=1)
    plain_steps: int = key(0, "First steps without those omissions, whose chance slows a new model", low=0)
    max_repeats: int = key(
        1, "How often an epoch may have an episode that is unusually long", low=1, high=100
    )


@dataclass
class Eval:
    episodes: int = key(200, "Episodes, on the test tasks in order and round again", low=1, high=10**6)
    samples: int = key(1, "How many of them in a row have the same task: the k of Pass@k", low=1, high=1024)
    temperature: float = key(0.3, "Sampling temperature. 0 is greedy", low=0, high=10)
    every: int = key(0, "Steps between evaluations during RL. 0 is none", low=0)
    prices: Any = key("default", "The prices of the reported `billed` tokens")


@dataclass
class Analysis:
    dir: str = key("", "Holds the analysis and its samples. By default `analysis` in the run folder")
    teacher: str = key("model", "Who plays the episodes that trials start from", choices=("model", "expert"))
    tasks: int = key(200, "The most training tasks to analyse", low=1, high=10**6)
    samples: int = key(8, "The most trials of each omission, and the k of Pass@k", low=1, high=1024)
    max_turn: int = key(12, "The last turn whose thought and observation are tried", low=1)
    turn_stride: int = key(4, "Each task contributes every n-th turn to the per-turn estimates", low=1)
    temperature: float = key(
        1.0, "Sampling temperature. At a low one, a lucky guess passes every trial", low=0, high=10
    )
    tolerance: float = key(0.0, "How far accuracy may fall where something is omittable", low=0, high=1)
    tokens: str = key("transcript", "The count that must fall there", choices=COUNTS)


@dataclass
class Endpoint:
    url: str | None = key(None, "An OpenAI-compatible base URL, whose model stands in for `model.path`")
    model: str = key("", "The model's name there")
    tokenizer: str = key(
        "HuggingFaceTB/SmolLM2-135M-Instruct", "The Hugging Face model that counts its tokens"
    )
    concurrency: int = key(16, "Requests at once", low=1, high=1024)
    timeout_seconds: float = key(600.0, "The deadline of a request", above=0)
    body: dict[str, Any] = table("More fields for every request. A null removes one")
    body_without_thought: dict[str, Any] = table("More fields for a turn that must have no thought")


@dataclass
class Reflector:
    url: str | None = key(None, "An OpenAI-compatible base URL, whose model rewrites steps")
    model: str = key("", "The model's name there")
    beside: bool = key(False, "Reflect during the agent's next step, with one step less to see")
    timeout_seconds: float = key(30.0, "After this long a step stays as it was", above=0, high=3600)
    concurrency: int = key(64, "Requests at once, from each replica", low=1, high=10**4)
    input_price: float = key(0.083, "The price of its input, over that of the agent's model", low=0)
    output_price: float = key(0.667, "The price of its output, over that of the agent's model's input", low=0)
    body: dict[str, Any] = table("More fields for every request")


@dataclass
class Diet:
    reducer: str = key("rules", "What shortens a history", choices=REDUCERS)
    delay: int = key(2, "The paper's a: how many of the newest steps are never touched", low=1, high=1000)
    context: int = key(1, "The paper's b: earlier steps that a reflector sees", low=0, high=1000)
    threshold: int = key(
        500, "The paper's θ: the tokens that a rewrite must save. `rules` do not use it", low=0
    )
    prices: Any = key("default", "The agent's prices, which decide when an edit pays")
    signatures_bind: bool = key(True, "Edit nothing before a signed thinking block, as Anthropic may require")
    llmlingua_model: str = key(
        "microsoft/llmlingua-2-bert-base-multilingual-cased-meetingbank", "The classifier of `llmlingua2`"
    )
    reflector: Reflector = field(default_factory=Reflector)


@dataclass
class Gateway:
    host: str = key(
        "127.0.0.1", "The address to listen on. Any but loopback needs a token in `ELISION_TOKEN`"
    )
    port: int = key(8000, "The port", low=1, high=65535)
    certificate: str | None = key(None, "A PEM file with the certificate chain, to serve HTTPS")
    key_file: str | None = key(None, "Its key's PEM file, if the certificate's does not hold that too")
    upstream: str | None = key(None, "The base URL that clients had before. Without it, the model is served")
    timeout_seconds: float = key(600.0, "The longest silence of the upstream", above=0)
    max_request_mb: float = key(64.0, "A larger request is refused", above=0, high=1024)
    min_replicas: int = key(1, "The fewest replicas", low=1, high=1024)
    max_replicas: int = key(8, "The most replicas", low=1, high=1024)
    requests_per_replica: int = key(256, "Open requests of a replica, above which more are added", low=1)
    scale_seconds: float = key(15.0, "How long that must last. Replicas go after ten times as long", above=0)
    cache_markers: bool = key(True, "Add `cache_control` where edits begin, if the client uses such markers")
    store_mb: float = key(256.0, "The size of the store that replicas share", above=0)
    store_seconds: float = key(3600.0, "How long it keeps an entry after its last use", above=0)
    grammar: bool = key(
        True, "The model takes Elision's turns. If not, the chat template alone lays them out"
    )
    episode_seconds: float = key(600.0, "How long an external agent has for an episode", above=0)


@dataclass
class Config:
    run: Run = field(default_factory=Run)
    model: Model = field(default_factory=Model)
    ray: Ray = field(default_factory=Ray)
    env: Env = field(default_factory=Env)
    context: Context = field(default_factory=Context)
    rollout: Rollout = field(default_factory=Rollout)
    generator: Generator = field(default_factory=Generator)
    buffer: Buffer = field(default_factory=Buffer)
    learner: Learner = field(default_factory=Learner)
    algorithm: Algorithm = field(default_factory=Algorithm)
    cold_start: ColdStart | None = key(None, "SFT before RL. `null` skips it")
    eval: Eval = field(default_factory=Eval)
    analysis: Analysis = field(default_factory=Analysis)
    endpoint: Endpoint = field(default_factory=Endpoint)
    diet: Diet = field(default_factory=Diet)
    gateway: Gateway = field(default_factory=Gateway)
