"""The folder that holds everything about a run."""

import fcntl
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, Self

import yaml
from filelock import FileLock, Timeout

from elision.rollout.errors import UsageError
from elision.rollout.redaction import redact
from elision.services import durable
from elision.services.config.job import check_lasting
from elision.services.config.keys import KEYS, SECTIONS
from elision.services.config.schema import Config

FORMAT = 1
THOUGHT_LENGTHS = "thought_lengths.json"

_FIXED_KEYS = (
    "model.path",
    "model.revision",
    "model.lora",
    "model.tiny",
    "env.name",
    "env.options",
    "env.mix",
    "context",
    "generator.temperature",
    "run.seed",
    "cold_start",
)
"""What the stored weights, log-probs and task cursor depend on, with the keys below them."""
_FIXED_IN_MIX = ("name", "options", "weight")
_OWN_NAMES = (
    "config.yaml",
    "metrics.jsonl",
    "events.jsonl",
    "activity.jsonl",
    "report.html",
    "summary.json",
    "weights",
    "checkpoints",
    "cold_start_checkpoints",
    "buffer",
    "eval",
)
_KEPT_CHECKPOINTS = 2
_LOOK_SECONDS = 0.5
"""`status` holds the lock for a moment, to see whether a run does."""


@dataclass(frozen=True)
class Checkpoint:
    """The surviving model: it holds exactly the buffer's batches up to `step`."""

    step: int = 0
    version: int = 0
    checksums: dict[str, int] = field(default_factory=dict, compare=False)
    """Of its files, by name."""


def _compared(settings: dict[str, Any], name: str) -> Any:
    value: Any = reduce(getitem, name.split("."), settings)
    if name == "env.mix":
        return {label: {key: env[key] for key in _FIXED_IN_MIX} for label, env in (value or {}).items()}
    return value


@contextmanager
def locked(folder: Path, key: str) -> Iterator[None]:
    lock = FileLock(folder / ".lock", timeout=_LOOK_SECONDS)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UsageError(f"another run is using {folder}") from None
    except OSError as error:
        raise UsageError(f"cannot write to {key} {folder}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.buffer = self.path / "buffer"
        self.metrics = self.path / "metrics.jsonl"
        self.events = self.path / "events.jsonl"
        self.activity = self.path / "activity.jsonl"
        self.report = self.path / "report.html"
        self.cold_start_checkpoints = self.path / "cold_start_checkpoints"
        self.compile_cache = self.path / "compile_cache"
        self.scratch = self.path / ".scratch"
        self._format = self.path / "format.json"
        self._config = self.path / "config.yaml"
        self._summary = self.path / "summary.json"

    def weights(self, version: int) -> Path:
        return self.path / "weights" / str(version)

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / str(step)

    def evaluation(self, stage: str) -> Path:
        return self.path / "eval" / stage

    def exists(self) -> bool:
        if not self._format.is_file():
            return False
        if (found := json.loads(self._format.read_bytes())["format"]) != FORMAT:
            raise UsageError(
                f"{self.path} has format {found}, and this release reads {FORMAT}: upgrade Elision"
            )
        return True

    def existing(self) -> Self:
        """This folder, for a command that reads a run."""
        if not self.exists():
            raise UsageError(f"{self.path} is not a run folder")
        return self

    def shared(self) -> Self:
        """This folder, for a role that must see what the controller wrote there."""
        if not self.exists():
            raise UsageError(f"run.dir {self.path} must be on a volume that every node of the cluster mounts")
        return self

    def check(self, config: Config) -> None:
        """Refuse a config that cannot run in this folder. Changes nothing."""
        check_lasting(self.path, "run.dir")
        taken = [name for name in _OWN_NAMES if (self.path / name).exists()]
        if not self.exists() and taken:
            raise UsageError(f"run.dir {self.path} is not a run folder, and already has a {taken[0]}")
        for name, change in self.changes(config).items():
            if name.startswith(_FIXED_KEYS):
                raise UsageError(
                    f"cannot resume {self.path}: it was started with {change}. "
                    "Restore that value, or choose another run.dir"
                )

    def changes(self, config: Config) -> dict[str, str]:
        """The keys whose values differ from those that the run last had, each with its two values as text."""
        if not (self.exists() and self._has_started()):
            return {}
        before, now = self.settings(), redact(asdict(config))
        before["context"].setdefault("options", {})
        before["model"] = {"revision": None, "lora": None} | before["model"]  # absent in earlier releases
        changed = {}
        for name in KEYS:
            with suppress(KeyError, TypeError):  # a key of a later release, or inside a section that is null
                old, new = _compared(before, name), _compared(now, name)
                if old != new and not (name in SECTIONS and old and new):
                    changed[name] = f"{name}={json.dumps(old)}, not {json.dumps(new)}"
        return changed

    def settings(self) -> dict[str, Any]:
        """Hidden anew, since an earlier release may have stored more."""
        return dict(redact(yaml.safe_load(self._config.read_bytes())))

    def is_in_use(self) -> bool:
        try:
            with (self.path / ".lock").open("rb") as file:  # a reader need not be allowed to write here
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError, NotADirectoryError:
            pass
        except BlockingIOError:
            return True
        return False

    def _has_started(self) -> bool:
        """A run that ended before it had any weights has nothing to protect."""
        return self.weights(0).exists()

    @contextmanager
    def claim(self, config: Config) -> Iterator[None]:
        """Create the folder if need be, and keep any other run out of it."""
        with locked(self.path, "run.dir"):
            self.check(config)
            durable.write_text(self._format, json.dumps({"format": FORMAT}))
            durable.write_text(self._config, yaml.safe_dump(redact(asdict(config)), sort_keys=False))
            for log in (self.events, self.activity):
                durable.mend_lines(log)
            for leftover in (self.scratch, *self.path.glob("*/.*.draft")):
                shutil.rmtree(leftover, ignore_errors=True)
            self.scratch.mkdir()
            try:
                yield
            finally:
                shutil.rmtree(self.scratch, ignore_errors=True)

    def checkpoints(self) -> list[Checkpoint]:
        """Oldest first. One whose state cannot be read has no version."""
        found = []
        for folder in self._numbered("checkpoints"):
            try:
                found.append(Checkpoint(**json.loads((folder / "state.json").read_bytes())))
            except FileNotFoundError, ValueError, TypeError:
                found.append(Checkpoint(int(folder.name), -1))
        return found

    def last_checkpoint(self) -> Checkpoint:
        return next((state for state in reversed(self.checkpoints()) if state.version >= 0), Checkpoint())

    def set_aside(self, step: int) -> Path:
        """Take a damaged checkpoint out of use."""
        shutil.rmtree(damaged := self.checkpoint(step).with_name(f"damaged-{step}"), ignore_errors=True)
        return self.checkpoint(step).rename(damaged)

    def roll_back(self, step: int) -> list[dict[str, Any]]:
        """Remove the metrics of the steps after `step`, and return them."""
        lines = durable.read_lines(self.metrics)
        durable.write_lines(self.metrics, [line for line in lines if line["step"] <= step])
        return [line for line in lines if line["step"] > step]

    @contextmanager
    def new_checkpoint(self, state: Checkpoint) -> Iterator[Path]:
        """A folder for the learner's state. Its rename, when the block ends, is the run's one commit."""
        with durable.new_folder(self.checkpoint(state.step)) as draft:
            yield draft
            (draft / "state.json").write_text(json.dumps(asdict(state)))

    def prune(self, keep_weights: int | str) -> int:
        """Delete old checkpoints and weights. Returns the earliest step that a rollback can still reach."""
        old, kept = (
            self._numbered("checkpoints")[:-_KEPT_CHECKPOINTS],
            self.checkpoints()[-_KEPT_CHECKPOINTS:],
        )
        if isinstance(keep_weights, int):
            old += self._numbered("weights")[1:-keep_weights]
        for folder in old:
            shutil.rmtree(folder.rename(folder.with_name(f".{folder.name}.draft")))  # never half there
        return kept[0].step if len(kept) == _KEPT_CHECKPOINTS else 0

    def summary(self) -> dict[str, Any]:
        return json.loads(self._summary.read_bytes()) if self._summary.exists() else {"stages": {}}

    def record_stage(self, stage: str, result: dict[str, Any]) -> None:
        summary = self.summary()
        summary["stages"][stage] = result
        durable.write_text(self._summary, json.dumps(summary, indent=2) + "\n")

    def _numbered(self, name: str) -> list[Path]:
        folders = (folder for folder in self.path.glob(f"{name}/*") if folder.name.isdecimal())
        return sorted(folders, key=lambda folder: int(folder.name))
