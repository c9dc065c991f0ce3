"""A BabyAI expert. It reads the whole map, but looks for a thing before it acts on it."""

import heapq
from collections.abc import Collection
from typing import Any

from minigrid.core.actions import Actions
from minigrid.envs.babyai.core import verifier

from elision.rollout.envs.babyai.levels import World
from elision.rollout.envs.babyai.view import (
    PORTABLE,
    PRIMITIVES,
    Cell,
    View,
    ahead,
    is_free,
    position,
    routes,
)
from elision.rollout.envs.environment import Move

_LOCKED_COST, _BLOCKED_COST = 200, 50


def _pending(instruction: Any) -> list[Any]:
    """The parts of a mission that are still to do, in order."""
    if not isinstance(instruction, verifier.SeqInstr):
        return [instruction]
    parts = [(instruction.instr_a, instruction.a_done), (instruction.instr_b, instruction.b_done)]
    if isinstance(instruction, verifier.AfterInstr):
        parts.reverse()
    return [step for part, state in parts if state != "success" for step in _pending(part)]


def _neighbours(cell: Cell) -> list[Cell]:
    return [ahead(cell, direction) for direction in range(4)]


class Expert:
    """Chooses one move from the state of the world alone, so it can take over at any turn."""

    def __init__(self, world: World, view: View) -> None:
        self._world, self._view = world, view
        self._things: dict[Cell, Any] = {
            (index % world.width, index // world.width): thing
            for index, thing in enumerate(world.grid.grid)
            if thing and thing.type != "wall"
        }
        self._needs_key: set[Cell] = set()
        self._goals: list[Cell] = []

    def move(self) -> Move | None:
        goal, *later = _pending(self._world.instrs)
        if isinstance(goal, verifier.PutNextInstr):
            if self._world.carrying not in goal.desc_move.obj_set:
                return self._reach(self._cells(goal.desc_move.obj_set), "pickup", "The task is to move")
            beside = [cell for at in self._cells(goal.desc_fixed.obj_set) for cell in _neighbours(at)]
            empty = [cell for cell in beside if not self._world.grid.get(*cell)]
            return self._reach(empty, "drop", "The task is to put this on")
        cells = self._cells(goal.desc.obj_set)
        if isinstance(goal, verifier.GoToInstr):
            return self._reach(cells, "go to", "The task is to reach") if cells else self._free_hands()
        if isinstance(goal, verifier.OpenInstr):
            return self._reach(cells, "toggle" if later else "go through", "The task is to open")
        return self._reach(cells, "pickup", "The task is to pick up") if cells else self._free_hands()

    def _cells(self, things: Collection[Any]) -> list[Cell]:
        return [cell for cell, thing in self._things.items() if thing in things]

    def _reach(self, cells: list[Cell], verb: str, reason: str) -> Move | None:
        """The next move towards doing `verb` to one of `cells`, clearing the way first."""
        self._goals = cells
        route = self._route(cells)
        if not route:
            return None
        for cell in route[:-1]:
            thing = self._things.get(cell)
            if thing and thing.type in PORTABLE:
                return self._act([cell], "pickup", "The way is blocked by")
            if thing and not thing.is_open:
                return self._act([cell], "go through", "The way leads through")
        for cell in route[:-1]:
            if cell in self._things and not self._offered(cells, verb):
                return self._act([cell], "go through", "The way leads through")
        return self._act(cells if self._offered(cells, verb) else route[-1:], verb, reason)

    def _route(self, cells: list[Cell]) -> list[Cell]:
        """The cheapest cells to walk to one of `cells`, through doors and things that can be moved."""
        start = position(self._world)
        queue: list[tuple[int, Cell, list[Cell]]] = [(0, start, [])]
        seen = {start}
        while queue:
            cost, cell, route = heapq.heappop(queue)
            if route and cell in cells:
                return route
            for after in _neighbours(cell):
                thing = self._world.grid.get(*after)
                if after not in seen and not (thing and thing.type == "wall"):
                    seen.add(after)
                    toll = 0
                    if thing and after not in cells:
                        toll = _BLOCKED_COST if thing.type in PORTABLE else _LOCKED_COST * thing.is_locked
                    heapq.heappush(queue, (cost + 1 + toll, after, [*route, after]))
        return [start] if start in cells else []

    def _act(self, cells: list[Cell], verb: str, reason: str) -> Move | None:
        world, thing = self._world, self._things.get(cells[0])
        if verb == "pickup" and world.carrying:
            return self._free_hands()
        opening = verb in ("toggle", "go through")
        if opening and getattr(thing, "is_locked", False) and not _opens(world.carrying, thing):
            return self._fetch_key(cells[0])
        target = f"the {thing.type}" if thing else "the free cell"
        if thing and f"{thing.color} {thing.type}" in world.mission:  # it names no colour that it cannot know
            target = f"the {thing.color} {thing.type}"
        if verb in ("toggle", "drop") and ahead(position(world), world.agent_dir) in cells:
            return Move(f"{reason} {target}, which is right in front of me.", verb)
        if action := self._offered(cells, verb):
            return Move(f"{reason} {target}, and I can see it.", action)
        if self._offered_after_turning(cells, verb):
            return Move(f"{reason} {target}, so I look around for it.", "turn right")
        return self._walk(cells, f"{reason} {target}, so I move closer.")

    def _offered(self, cells: list[Cell], verb: str, view: View | None = None) -> str | None:
        """The macro for `verb` on the nearest of `cells` in view, if there is one."""
        view = view or self._view
        verbs = {"toggle": ["go to"], "go through": ["go through", "toggle and go through"]}.get(verb, [verb])
        actions = (f"{verb} {seen.name}" for seen in view.sightings if seen.cell in cells for verb in verbs)
        return next((action for action in actions if action in view.actions), None)

    def _offered_after_turning(self, cells: list[Cell], verb: str) -> bool:
        world, direction = self._world, self._world.agent_dir
        try:
            for turns in (1, 2, 3):
                world.agent_dir = (direction + turns) % 4
                if self._offered(cells, verb, View(world)):
                    return True
            return False
        finally:
            world.agent_dir = direction

    def _walk(self, cells: Collection[Cell], thought: str) -> Move | None:
        facing = routes(self._world, lambda cell: is_free(self._world, cell))
        plan = next((plan for cell, plan in facing.items() if cell in cells), None)
        return Move(thought, PRIMITIVES[plan[0]]) if plan else None

    def _fetch_key(self, door: Cell) -> Move | None:
        if door in self._needs_key:
            return None
        self._needs_key.add(door)
        lock = self._things[door]
        if keys := [cell for cell, thing in self._things.items() if _opens(thing, lock)]:
            return self._reach(keys, "pickup", "To unlock the door I need")
        boxes = [cell for cell, thing in self._things.items() if _opens(thing.contains, lock)]
        return self._reach(boxes, "toggle", "The key must be in")

    def _free_hands(self) -> Move | None:
        world = self._world
        here = position(world)
        doors = [cell for cell, thing in self._things.items() if thing.type == "door"]
        doorways = set() if here in doors else {cell for door in doors for cell in _neighbours(door)}
        facing = routes(world, lambda cell: is_free(world, cell))
        spots = (cell for cell in facing if not world.grid.get(*cell) and cell not in doorways)
        spot = next((cell for cell in spots if not self._cuts_off(cell)), None)
        if spot is None:
            return None
        if not facing[spot]:
            return Move("My hands must be free for the next thing, so I drop this.", PRIMITIVES[Actions.drop])
        thought = "My hands must be free, so I look for a place to drop this."
        return Move(thought, "turn right") if spot in _neighbours(here) else self._walk([spot], thought)

    def _cuts_off(self, spot: Cell) -> bool:
        """Whether a thing dropped there would close the only way to the goal."""

        def reachable(blocked: Cell | None) -> bool:
            facing = routes(self._world, lambda cell: cell != blocked and is_free(self._world, cell))
            return any(cell in facing for cell in self._goals)

        return not reachable(spot) and reachable(None)


def _opens(key: Any, door: Any) -> bool:
    return key is not None and key.type == "key" and key.color == door.color
