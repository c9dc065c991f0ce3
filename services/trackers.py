"""Copies of a run's metrics for TensorBoard and Weights & Biases."""

import secrets
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from importlib.util import find_spec
from typing import Any

from elision.rollout.errors import UsageError
from elision.services import durable, progress
from elision.services.config.schema import Run
from elision.services.run_folder import RunFolder
from elision.services.side_work import SideWork

type Tracker = Callable[[int, dict[str, float]], object]


def check(run: Run) -> None:
    for key, library in (("tensorboard", "tensorboard"), ("wandb_project", "wandb")):
        spec = find_spec(library)  # a folder of that name, as both of them make, has no origin
        if getattr(run, key) and not (spec and spec.origin):
            raise UsageError(f"run.{key} needs {library}: install Elision with its `{library}` extra")


@contextmanager
def tracking(run: Run) -> Iterator[Callable[[int, Mapping[str, Any]], None]]:
    """Each tracker has a thread, so one that is slow or broken holds up no step."""
    folder = RunFolder(run.dir)
    wanted = {"TensorBoard": _tensorboard(folder)} if run.tensorboard else {}
    wanted |= {"Weights & Biases": _wandb(folder, run.wandb_project)} if run.wandb_project else {}
    with ExitStack() as cleanup:
        trackers = [cleanup.enter_context(_aside(name, opening)) for name, opening in wanted.items()]

        def track(step: int, metrics: Mapping[str, Any]) -> None:
            for tracker in trackers:
                tracker(step, dict(_numbers(metrics)))

        yield track


@contextmanager
def _aside(name: str, opening: AbstractContextManager[Tracker]) -> Iterator[Tracker]:
    work, opened = SideWork(f"write to {name}"), ExitStack()
    tracker = opened.enter_context(opening)

    def track(step: int, numbers: dict[str, float]) -> None:
        with work.attempt():
            tracker(step, numbers)

    try:
        with ThreadPoolExecutor(1) as thread:
            yield lambda step, numbers: thread.submit(track, step, numbers)
    finally:
        with work.attempt():
            opened.__exit__(*sys.exc_info())  # it is told whether the run failed


def _numbers(metrics: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in metrics.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{name}/")
        elif isinstance(value, int | float) and name not in ("step", "time"):
            yield prefix + name, value


@contextmanager
def _tensorboard(folder: RunFolder) -> Iterator[Tracker]:
    from tensorboard.summary import Writer

    def track(step: int, numbers: dict[str, float]) -> None:
        for name, value in numbers.items():
            writer.add_scalar(name, value, step)
        writer.flush()

    with closing(Writer(str(folder.path / "tensorboard"))) as writer:
        yield track


@contextmanager
def _wandb(folder: RunFolder, project: str) -> Iterator[Tracker]:
    import wandb

    (home := folder.path / "wandb").mkdir(exist_ok=True)
    if not (name := home / "id").exists():  # a resumed run goes on in the same charts
        durable.write_text(name, secrets.token_hex(8))
    # The command line and the console may hold secrets that the stored settings do not.
    private = wandb.Settings(console="off", x_disable_meta=True, disable_git=True, save_code=False)
    try:
        run = wandb.init(
            project=project,
            id=name.read_text(),
            resume="allow",
            name=folder.path.resolve().name,
            dir=folder.path,
            config=folder.settings(),
            settings=private,
            reinit="create_new",
        )
    except wandb.errors.UsageError as error:
        raise UsageError(f"run.wandb_project: {error}") from None
    except wandb.errors.CommError as error:
        progress.say(f"Weights & Biases cannot be reached, so the run goes on without it: {error}")
        yield lambda step, numbers: None
    else:
        with run:
            run.define_metric("*", step_metric="step")  # its own counter cannot go back, as a rollback does
            yield lambda step, numbers: run.log({"step": step, **numbers})
