"""The follow-up marks of a session, as table columns and as text."""

EVENT_COLUMN, BASELINE_COLUMN, EXCLUDED_COLUMN = (
    "visit_event",
    "visit_new_baseline",
    "visit_excluded",
)
# By field of `SessionRecord`.
MARK_COLUMNS = {"event": EVENT_COLUMN, "new_baseline": BASELINE_COLUMN, "excluded": EXCLUDED_COLUMN}


def format_marks(event: str | None, is_new_baseline: bool, is_excluded: bool) -> str:
    parts = [event, "new baseline" * is_new_baseline, "excluded" * is_excluded]
    return ", ".join(filter(None, parts))
