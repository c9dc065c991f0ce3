"""The command line. Nothing heavy is imported until the arguments are known to be good."""

import argparse
import json
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from elision.rollout.errors import Interrupted, RunError, UsageError
from elision.services.failures import reported


def _command(commands: Any, name: str, function: str, summary: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=summary, suggest_on_error=True
    )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.set_defaults(function=f"elision.services.cli.{function}")
    return parser


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "elision",
        description="Train agents to omit the thoughts and observations that they do not need.",
        suggest_on_error=True,
    )
    commands = parser.add_subparsers(dest="command", required=True)
    stages = {}
    for name, function, summary in (
        ("train", "runs:train", "Cold start, RL and evaluation. With the same run.dir again, it resumes."),
        (
            "analyze",
            "analysis:analyze",
            "Find where an agent's tokens go, and which of them it can do without.",
        ),
        (
            "synthesize",
            "analysis:synthesize",
            "Make cold-start samples from what the analysis finds omittable.",
        ),
        ("sft", "runs:sft", "Only the cold start and its evaluation. `train` goes on from there."),
        (
            "eval",
            "evaluate:evaluate",
            "Evaluate the newest weights in run.dir, or a model given as an override.",
        ),
    ):
        stages[name] = sub = _command(commands, name, function, summary)
        _add_recipe_arguments(sub)
        sub.add_argument(
            "--dry-run",
            action="store_const",
            dest="function",
            const="elision.services.cli.dry_run:dry_run",
            default=sub.get_default("function"),
            help="start nothing: show the config, the roles and their GPU memory, and what won't fit",
        )
        sub.add_argument(
            "--gpu-memory",
            type=float,
            metavar="GIB",
            help="of each GPU, for --dry-run. By default that of this machine's, or else 80",
        )
    stages["synthesize"].add_argument(
        "--out", type=Path, metavar="FILE", help="also write them to this .jsonl or .parquet file"
    )
    stages["eval"].add_argument(
        "--case",
        action="append",
        default=[],
        nargs="+",
        metavar=("NAME", "key=value"),
        help="one of several models or context policies to compare with the first",
    )
    _add_recipe_arguments(
        _command(commands, "check", "runs:check", "Run only the start-up checks of `train`. Writes no run.")
    )
    export = _command(commands, "export", "runs:export", "Write a run's training episodes to a file.")
    export.add_argument("run_dir", type=Path, help="the run folder")
    export.add_argument("--out", type=Path, required=True, metavar="FILE", help="a .jsonl or .parquet file")
    export.add_argument("--stage", choices=("sft", "rl"), help="write that evaluation's episodes instead")
    export.add_argument(
        "--format",
        choices=("episodes", "rllib"),
        default="episodes",
        help="rllib is for RLlib's offline reader",
    )
    _add_watch_commands(commands)
    diet = _command(commands, "diet", "diet:diet", "Show what a reducer would have saved on an agent's logs.")
    diet.add_argument(
        "overrides",
        nargs="+",
        metavar="LOG",
        help="a file, a folder of them, or a setting such as diet.delay=3",
    )
    diet.add_argument("--reducer", help="rules (the default), paper, original, random, delete or llmlingua2")
    diet.add_argument("--prices", help="default, flat, or a file with cached, uncached and generated")
    diet.add_argument("--html", type=Path, metavar="FILE", help="write a before-and-after page")
    diet.add_argument("--out", type=Path, metavar="DIR", help="write the messages of each log's last call")
    serve = _command(
        commands, "serve", "serve:serve", "Shorten histories on their way to an API, or serve a model."
    )
    serve.add_argument("recipe", nargs="?", help="a built-in recipe or a YAML file")
    serve.add_argument("overrides", nargs="*", metavar="key=value", help="such as gateway.upstream=URL")
    env = commands.add_parser("env", help="List, check, play or serve environments.", suggest_on_error=True)
    _add_env_commands(env.add_subparsers(dest="action_name", metavar="COMMAND", required=True))
    return parser


def _add_recipe_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("recipe", help="a built-in recipe, such as quickstart, or a YAML file")
    command.add_argument("overrides", nargs="*", metavar="key=value", help="such as run.steps=10")


def _add_watch_commands(commands: Any) -> None:
    status = _command(
        commands, "status", "status:status", "Say whether a run is healthy, and what limits its speed."
    )
    status.add_argument("run_dir", type=Path, help="the run folder")
    report = _command(commands, "report", "pages:report", "Write one self-contained page about a run.")
    live = _command(commands, "dashboard", "pages:dashboard", "Serve that page, and keep it up to date.")
    for sub in (report, live):
        sub.add_argument(
            "run_dirs", type=Path, nargs="+", metavar="RUN_DIR", help="several are shown side by side"
        )
    report.add_argument("--out", type=Path, metavar="FILE", help="by default report.html in the run folder")
    _add_listening(live, 8300)


def _add_listening(command: argparse.ArgumentParser, port: int) -> None:
    command.add_argument(
        "--host", default="127.0.0.1", help="any but loopback needs a token in ELISION_TOKEN"
    )
    command.add_argument("--certificate", metavar="PEM", help="serve TLS with this certificate chain")
    command.add_argument("--key-file", metavar="PEM", help="its key, if the certificate's file lacks it")
    command.add_argument("--port", type=int, default=port, help=f"by default {port}; 0 is any free port")


def _add_env_commands(commands: Any) -> None:
    _command(commands, "list", "env:listing", "List the environments that have a name.")
    check = _command(commands, "check", "env:check", "Try an environment, and say what to fix.")
    play = _command(commands, "play", "env:play", "Type the actions of an episode, or watch the expert.")
    serve = _command(commands, "serve", "env:serve", "Serve an environment over gRPC.")
    for sub in (check, play, serve):
        sub.add_argument("name", help="a name, module:Class or a URL")
        sub.add_argument(
            "overrides", nargs="*", metavar="key=value", help="such as env.options.levels=[Open]"
        )
    check.add_argument(
        "--action", action="append", default=[], help="play this, not the expert's; may be repeated"
    )
    play.add_argument("--task", metavar="ID", help="by default the first test task")
    play.add_argument("--expert", action="store_true", help="watch the expert")
    _add_listening(serve, 50051)
    serve.add_argument(
        "--idle-seconds", type=float, default=1800, help="close an episode that gets no call for this long"
    )


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    if rest:
        if "overrides" not in arguments or any(word.startswith("-") for word in rest):
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        arguments.overrides += rest
    if getattr(arguments, "gpu_memory", None) is not None and not arguments.function.endswith(":dry_run"):
        parser.error("--gpu-memory goes with --dry-run")
    sys.path.append(str(Path.cwd()))  # `module:Class` is also looked for here, as hosts do
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # Whatever a library or a role prints is a log, not a result.
        with redirect_stdout(sys.stderr), reported():
            result, text, code = pkgutil.resolve_name(arguments.function)(arguments)
    except (UsageError, RunError) as error:
        print(f"elision: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt, Interrupted:
        print("elision: interrupted", file=sys.stderr)
        return 130
    try:
        print(json.dumps(result) if arguments.json else text, flush=True)
    except BrokenPipeError:  # a reader such as `head` has had enough, and Python would flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return int(code)
