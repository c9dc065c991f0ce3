"""What the agent sees from where it stands, and the actions that it can take there."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from minigrid.core.actions import Actions

from elision.rollout.envs.babyai.levels import World

type Cell = tuple[int, int]
type Plan = list[Actions]

DIRECTIONS = ((1, 0), (0, 1), (-1, 0), (0, -1))
PRIMITIVES = {
    Actions.left: "turn left",
    Actions.right: "turn right",
    Actions.forward: "move forward",
    Actions.drop: "drop",
    Actions.toggle: "toggle",
}
PORTABLE = ("key", "ball", "box")


def ahead(cell: Cell, direction: int) -> Cell:
    return cell[0] + DIRECTIONS[direction][0], cell[1] + DIRECTIONS[direction][1]


def position(world: World) -> Cell:
    return int(world.agent_pos[0]), int(world.agent_pos[1])


def is_free(world: World, cell: Cell) -> bool:
    thing = world.grid.get(*cell)
    return thing is None or bool(thing.can_overlap())


def routes(world: World, can_enter: Callable[[Cell], bool]) -> dict[Cell, Plan]:
    """The fewest primitives that leave the agent facing each cell, nearest cell first."""
    start = position(world), int(world.agent_dir)
    plans: dict[tuple[Cell, int], Plan] = {start: []}
    facing: dict[Cell, Plan] = {}
    queue = deque([start])
    while queue:
        cell, direction = state = queue.popleft()
        front = ahead(cell, direction)
        facing.setdefault(front, plans[state])
        moves = [(Actions.forward, (front, direction))] if can_enter(front) else []
        moves += [(Actions.right, (cell, (direction + 1) % 4)), (Actions.left, (cell, (direction - 1) % 4))]
        for action, after in moves:
            if after not in plans:
                plans[after] = [*plans[state], action]
                queue.append(after)
    return facing


@dataclass(frozen=True, slots=True)
class Sighting:
    name: str
    """Such as "red ball 1". Things that look alike are numbered nearest first."""
    thing: Any
    cell: Cell
    forward: int
    right: int

    def __str__(self) -> str:
        side = f" and {abs(self.right)} {'right' if self.right > 0 else 'left'}" if self.right else ""
        return f"{self.name} is {self.forward} ahead{side}."


def _appearance(thing: Any) -> str:
    if thing.type != "door":
        return f"{thing.color} {thing.type}"
    return f"{thing.color} {'locked' if thing.is_locked else 'open' if thing.is_open else 'closed'} door"


class View:
    """The 7 × 7 cells in front of the agent, less what walls hide."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._visible = self._visible_cells()
        self.sightings: list[Sighting] = []
        seen: Counter[str] = Counter()
        for cell, (forward, right) in self._visible.items():
            thing = world.grid.get(*cell)
            if thing and thing.type != "wall" and (forward or right):
                seen[appearance := _appearance(thing)] += 1
                self.sightings.append(
                    Sighting(f"{appearance} {seen[appearance]}", thing, cell, forward, right)
                )
        self.actions = self._primitives() | self._macros()

    def __str__(self) -> str:
        things = " ".join(map(str, self.sightings))
        walls = [
            forward
            for cell, (forward, right) in self._visible.items()
            if not right and getattr(self._world.grid.get(*cell), "type", None) == "wall"
        ]
        carrying = self._world.carrying
        return (
            (f"In view: {things}" if things else "You see no objects.")
            + (f" A wall is {walls[0]} ahead." if walls else "")
            + f" You carry {f'a {_appearance(carrying)}' if carrying else 'nothing'}."
            + f"\nActions: {', '.join(self.actions)}"
        )

    def _visible_cells(self) -> dict[Cell, tuple[int, int]]:
        """Each visible cell with its steps forward and to the right, nearest first."""
        world = self._world
        (x, y), size = position(world), world.agent_view_size
        dx, dy = DIRECTIONS[world.agent_dir]
        columns, rows = world.gen_obs_grid()[1].nonzero()
        offsets = zip((size - 1 - rows).tolist(), (columns - size // 2).tolist(), strict=True)
        cells = {
            (x + forward * dx - right * dy, y + forward * dy + right * dx): (forward, right)
            for forward, right in sorted(offsets, key=lambda offset: (offset[0] + abs(offset[1]), offset))
        }
        return {(x, y): at for (x, y), at in cells.items() if 0 <= x < world.width and 0 <= y < world.height}

    def _primitives(self) -> dict[str, Plan]:
        world = self._world
        cell = ahead(position(world), world.agent_dir)
        front = world.grid.get(*cell)
        possible = {
            Actions.forward: is_free(world, cell),
            Actions.drop: world.carrying and not front,
            Actions.toggle: front and front.type in ("door", "box"),
        }
        return {name: [action] for action, name in PRIMITIVES.items() if possible.get(action, True)}

    def _macros(self) -> dict[str, Plan]:
        world = self._world
        if not self.sightings:
            return {}
        facing = routes(world, lambda cell: cell in self._visible and is_free(world, cell))
        macros: dict[str, Plan] = {}
        for sighting in self.sightings:
            if (route := facing.get(sighting.cell)) is None:
                continue
            name, thing = sighting.name, sighting.thing
            # A mission is checked after an action, so reaching what is already in front takes one too.
            macros[f"go to {name}"] = route or [Actions.done]
            if thing.type in PORTABLE and not world.carrying:
                macros[f"pickup {name}"] = [*route, Actions.pickup]
            elif thing.type == "door" and thing.is_open:
                macros[f"go through {name}"] = [*route, Actions.forward, Actions.forward]
            elif thing.type == "door":
                through = [Actions.toggle, Actions.forward, Actions.forward]
                macros[f"toggle and go through {name}"] = route + through
        return macros
