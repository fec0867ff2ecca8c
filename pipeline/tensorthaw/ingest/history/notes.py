"""What the user should know of the files that add less than they hold."""

from collections.abc import Iterator, Mapping

from tensorthaw.ingest.history.read_plan import ReadPlan
from tensorthaw.store.events.manifest import Content


def copy_notes(plan: ReadPlan, contents: Mapping[str, Content]) -> Iterator[str]:
    """Notes on the new files that add nothing."""
    for log in plan.logs:
        last, content = plan.ledger.inputs.get(log.name), contents.get(log.key)
        if last and last.digest == log.key:
            continue
        if log.length == 0:
            yield f"{log.name} is empty."
        elif content and not content.part:
            yield f"{log.name} has events that were corrected later, so they don't count again."
        elif content and content.name != log.name:
            yield f"{log.name} has the same content as {content.name}, so its events count once."
        elif not content and (longer := plan.longer.get(log.key)):
            yield f"{log.name} has only the start of {longer.name}, so it adds no events."


def period_notes(plan: ReadPlan, contents: Mapping[str, Content]) -> Iterator[str]:
    """Notes on the contents that a new period would have had read again, had a file held them."""
    ledger, window = plan.ledger, plan.window
    if not (window and ledger.manifest and ledger.manifest.period != window.period):
        return
    for key, part in ledger.live.items():
        content = contents.get(key)
        if content and content.part and key not in plan.holders:
            if window.lacks_rows(part, content.period):
                yield f"{content.name} wasn't read again, so it lacks its rows outside the old period."
            if window.splits_a_slice(part, content.period):
                yield f"{content.name} wasn't read again, so its events are cut at a slice's edge."
