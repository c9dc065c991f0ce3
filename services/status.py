"""Where a run stands, from its folder alone."""

from itertools import islice
from pathlib import Path
from typing import Any

from elision.services import diagnosis, durable
from elision.services.buffer.books import Books
from elision.services.run_folder import RunFolder


def status(run_dir: Path) -> dict[str, Any]:
    folder = RunFolder(run_dir).existing()
    settings, running = folder.settings(), folder.is_in_use()
    saved = folder.last_checkpoint().step  # first, so that the journal has all of its batches
    books = Books(folder.buffer, settings["algorithm"]["group_size"])
    tally = books.tally(saved)
    now = next(durable.newest_lines(folder.activity), None) if running else None
    steps = list(islice(durable.newest_lines(folder.metrics), diagnosis.RECENT_STEPS))
    windows = diagnosis.recent(durable.newest_lines(folder.activity))
    limit = diagnosis.bottleneck(windows, settings["algorithm"]["max_staleness"])
    return {
        **tally,
        "running": running,
        "stage": now and now["stage"],
        "step": books.version_steps[-1] if running else saved,
        "saved_step": saved,
        "steps": settings["run"]["steps"],
        "lost_roles": sum(event["event"] == "lost" for event in durable.read_lines(folder.events)),
        "recent": diagnosis.means(steps),
        "bottleneck": limit and limit._asdict(),
        "warnings": [
            *filter(None, diagnosis.learning_faults(steps).values()),
            *diagnosis.supply_faults(tally, now),
        ],
    }
