"""Builds the dialogue between a run's model and clients, who send every text again in each call."""

from threading import Lock

from cachetools import LRUCache, cached

from elision.rollout import context
from elision.rollout.chat import Chat, Template
from elision.rollout.dialogue import Dialogue
from elision.services.config.schema import Config

_REMEMBERED_TOKENS = 10_000_000


def dialogue_for(config: Config, template: Template, instructions: str) -> Dialogue:
    chat = Chat(template)
    for method in ("text", "verbatim_ids"):
        memory = LRUCache(_REMEMBERED_TOKENS, lambda ids: len(ids) + 100)  # type: ignore[var-annotated]
        setattr(chat, method, cached(memory, lock=Lock())(getattr(chat, method)))
    policy = context.create(config.context.policy, config.context.options) if config.gateway.grammar else None
    return Dialogue(chat, policy, instructions, config.rollout.max_context)
