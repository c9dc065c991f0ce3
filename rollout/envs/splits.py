"""Assigns tasks to splits by their content, the same way on every machine."""

from hashlib import sha256

from elision.rollout.envs.environment import Split


def fingerprint(content: str) -> int:
    return int.from_bytes(sha256(content.encode()).digest()[:8])


def split_of(content: str) -> Split:
    """One task in five is a test task. Two ids for the same content are never in different splits."""
    return "test" if fingerprint(content) % 5 == 0 else "train"
