"""What the API's functions return. Each is the object that its command prints with `--json`."""

from typing import Any, Literal, NotRequired, TypedDict


class Tokens(TypedDict):
    generated: float
    transcript: float
    input: float
    uncached: float
    billed: float


class Means(TypedDict):
    """Per episode, after the count of them."""

    episodes: int
    pass_at_1: float
    task_reward: float
    truncated: float
    broke_environment: float
    turns: float
    notes: float
    unparsed_turns: float
    omitted_turns: float
    omitted_thoughts: float
    omitted_observations: float
    tokens: Tokens


class Estimate(TypedDict):
    """With its 95% interval."""

    mean: float
    low: float | None
    high: float | None


class Evaluation(Means):
    """With `eval.samples` above 1 it also has `pass_at_2`, `pass_at_4` and so on."""

    tasks: int
    passed_turns: float | None
    intervals: dict[str, list[float | None]]
    omissions_by_turn: list[dict[str, int]]
    by_env: NotRequired[dict[str, Means]]
    step: NotRequired[int]
    gaps: NotRequired[dict[str, Estimate]]
    """From the first case of a comparison, as is `kl`."""
    kl: NotRequired[Estimate | None]


class Summary(TypedDict):
    stages: dict[Literal["sft", "rl"], Evaluation]


class Comparison(TypedDict):
    cases: dict[str, Evaluation]


class Omittable(TypedDict):
    tried: int
    omittable: int


class TurnMeasure(Estimate):
    turn: int
    measure: str
    tasks: int


class Analysis(TypedDict):
    tasks: int
    tasks_asked_for: int
    tasks_failed: int
    k: int
    teacher_pass_at_1: float
    token_share: dict[str, float]
    thoughts: Omittable
    observations: Omittable
    trials_left_out: dict[str, int]
    by_turn: list[TurnMeasure]
    model_calls: NotRequired[int]
    tasks_without_call_count: NotRequired[int]


class Samples(TypedDict):
    single_turn: int
    multi_turn: int
    thoughts: int
    observations: int
    refused: int
    unchecked: int
    model_calls: int
    rows: int
    out: str


class Written(TypedDict):
    out: str


class Exported(Written):
    episodes: int


class Bottleneck(TypedDict):
    role: str
    message: str


class Status(TypedDict):
    admitted: int
    trained: int
    waiting: int
    in_flight: int
    dropped: dict[str, int]
    running: bool
    stage: str | None
    step: int
    saved_step: int
    steps: int
    lost_roles: int
    recent: dict[str, float] | None
    bottleneck: Bottleneck | None
    warnings: list[str]


class Savings(TypedDict):
    logs: int
    steps: int
    rewritten_steps: int
    keep: float
    input: float
    cost: float
    reflector_cost: float
    names: float
    lines: float


class Finding(TypedDict):
    check: str
    verdict: Literal["ok", "warning", "failed"]
    message: str


class EnvironmentCheck(TypedDict):
    passed: bool
    checks: list[Finding]


class StartupCheck(TypedDict):
    check: Literal["memory", "collective", "weights", "parity", "weight_update", "episodes"]
    verdict: Literal["ok", "warning", "skipped", "failed"]
    seconds: float
    message: str


class StartupChecks(TypedDict):
    passed: bool
    checks: list[StartupCheck]
    """In the order that they ran. No check runs after one that failed."""


class Roles(TypedDict):
    name: str
    replicas: int
    max_replicas: int
    resources: dict[str, float]


class Gpu(TypedDict):
    name: str
    gib: float


class Memory(TypedDict):
    """Of one GPU of a role, in GiB."""

    role: Literal["learner rank", "generator"]
    gib: float
    available_gib: float
    """The role's fraction of the GPU's memory."""
    parts: dict[str, float]
    fits: bool
    fixes: list[list[str]]
    """Each is a set of overrides with which it would fit."""
    fewest_ranks: NotRequired[int | None]
    engine: NotRequired[Literal["vllm", "torch"]]
    cache_tokens: NotRequired[int]


class Plan(TypedDict):
    command: str
    config: dict[str, Any]
    roles: list[Roles]
    resources: dict[str, float]
    model: str | None
    model_calls: dict[Literal["analysis", "synthesis", "rl", "evaluation"], int]
    """By stage, if every episode reaches `env.max_turns`."""
    parameters: int | None
    gpu: Gpu | None
    memory: list[Memory]
    fits: bool
    problems: list[str]
    notes: list[str]
