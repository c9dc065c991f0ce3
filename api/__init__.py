"""Elision from Python: its commands as functions, and the classes that extend it."""

from elision.api import results
from elision.api.commands import (
    Overrides,
    analyze,
    check,
    check_environment,
    compare,
    diet,
    dry_run,
    evaluate,
    export,
    report,
    sft,
    status,
    synthesize,
    train,
)
from elision.rollout.context.history import Edit, History, Note
from elision.rollout.context.omit import Omit
from elision.rollout.context.policy import ContextPolicy
from elision.rollout.envs.environment import Busy, Environment, Move, Split, Step
from elision.rollout.episode import Episode, Group, Turn
from elision.rollout.errors import Interrupted, RunError, UsageError
from elision.rollout.grammar import Reply
from elision.rollout.ledger import Ledger, Prices
from elision.rollout.ledger import count as count_tokens
from elision.rollout.rewards import OmissionReward

__all__ = [
    "Busy", "ContextPolicy", "Edit", "Environment", "Episode", "Group", "History", "Interrupted", "Ledger",
    "Move", "Note", "OmissionReward", "Omit", "Overrides", "Prices", "Reply", "RunError", "Split", "Step",
    "Turn", "UsageError", "analyze", "check", "check_environment", "compare", "count_tokens", "diet",
    "dry_run", "evaluate", "export", "report", "results", "sft", "status", "synthesize", "train",
]  # fmt: skip
