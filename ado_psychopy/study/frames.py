"""Build DataFrames in the trial format from a study's sessions and trials."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from sqlite3 import Connection
from typing import Any

import numpy as np
import pandas as pd

from ado_psychopy.data.marks import MARK_COLUMNS
from ado_psychopy.data.schema import MODEL_COLUMN, RESERVED_COLUMNS, SESSION_COLUMNS
from ado_psychopy.data.values import normalize_name, validate_age
from ado_psychopy.errors import InputError
from ado_psychopy.models.registry import is_custom_identifier
from ado_psychopy.study import queries
from ado_psychopy.study.records import (
    DEFAULT_STIMULUS_NAMES,
    STIMULUS_FIELDS,
    StimulusNames,
    get_intensity_limits,
)
from ado_psychopy.study.visits import NOTE_FIELDS, StoredVisit, read_visits
from ado_psychopy.utils.arrays import Array

_IDENTIFIER_FIELDS = ("participant", "id", "eye", "condition")
_STATE_FIELDS = ("started", "status", "reference", "viewing")
_RESPONSE_FIELDS = ("response", "response_time_s")
_PRESENTATION_FIELDS = ("target", "duration_s", "dropped_frames", "kind")
# Like `row` and `other`, these are omitted from a table in which they are always NULL.
_OPTIONAL_PRESENTATION_FIELDS = ("onset_s", "stimulus")
_NULLABLE_FIELDS = (*_RESPONSE_FIELDS, "target", "duration_s", "dropped_frames")
_JSON_FIELDS = ("stimulus", "other")
_TEXT_FIELDS = ("response", "target", "kind", *_JSON_FIELDS)
# A value given at one visit applies to all visits, which a treatment or a diagnosis might not.
_TIME_INVARIANT_COVARIATES = ("group", "sex", "gender")
_FETCH_ROW_COUNT = 50_000


def read_trial_table(
    connection: Connection,
    *,
    presentation: bool,
    unscored: bool,
    interleaved: bool,
    other_data: bool,
    **filters: object,
) -> pd.DataFrame:
    """Return the trials of the sessions that match `filters`. See `Study.trials`."""
    sessions = _read_session_fields(connection, filters)
    # A schema is a distinct value of `stimulus_names`. Most studies have only one.
    schema_indices, schemas = pd.factorize(sessions["stimulus_names"].to_numpy())
    is_custom = sessions["model"].map(is_custom_identifier).to_numpy(bool)
    trials = _read_trial_fields(
        connection, sessions, presentation, unscored, other_data, is_custom.any()
    )

    session_indices = sessions.index.get_indexer(trials.pop("session").astype(int))
    trial_numbers = trials.groupby(session_indices).cumcount().to_numpy() + 1
    run_indices = sessions.groupby(["participant", "run"], sort=False).ngroup().to_numpy()
    group_indices = run_indices[session_indices] if interleaved else session_indices
    order = np.lexsort((trials.pop("number"), group_indices))
    trials = trials.take(order).reset_index(drop=True).astype({"n_alternatives": int})
    session_indices = session_indices[order]

    site_values, intensities = (trials.pop(name).to_numpy() for name in STIMULUS_FIELDS)
    masks = {names: schema_indices[session_indices] == index for index, names in enumerate(schemas)}
    if not _are_stimuli_valid(masks, site_values, intensities):
        queries.validate_stored_trials(connection, sessions["id"])
    stimuli = _label_stimuli(masks, site_values, intensities)
    stimuli.insert(0, "trial", trial_numbers[order])

    reserved_names = {*RESERVED_COLUMNS, *stimuli, *[MODEL_COLUMN] * bool(is_custom.any())}
    labels = _build_session_labels(connection, sessions, presentation, reserved_names)
    if is_custom.any():
        labels[MODEL_COLUMN] = sessions["model"].where(is_custom, None)
        if "stimulus" in trials and not presentation:  # it holds a custom model's dimensions
            trials["stimulus"] = trials["stimulus"].where(is_custom[session_indices], None)
    labels = labels.take(session_indices).reset_index(drop=True)
    json_columns = {name: trials.pop(name) for name in _JSON_FIELDS if name in trials}
    split = len(SESSION_COLUMNS)
    parts = [labels.iloc[:, :split], stimuli, trials, labels.iloc[:, split:]]
    table = pd.concat(parts, axis=1)
    for name, texts in json_columns.items():
        try:
            # One model's first dimension may be a later dimension of another.
            shared_names = set(stimuli) - set(RESERVED_COLUMNS) if name == "stimulus" else set()
            expanded = _expand_json_column(name, texts, reserved_names - shared_names)
        except InputError:
            queries.validate_stored_trials(connection, sessions["id"])
            raise
        table = _merge_columns(table, expanded, name)
    return table


def _read_session_fields(connection: Connection, filters: dict[str, Any]) -> pd.DataFrame:
    """Return the decoded fields of the sessions that match `filters`, indexed by session key."""
    names = [*_IDENTIFIER_FIELDS, *_STATE_FIELDS, *MARK_COLUMNS, "visit", "run", "model"]
    json_names = ["variables", "covariates"]
    cursor = queries.select_sessions(
        connection, ["key", "stimulus_names", *json_names, *names], **filters
    )
    keys, rows = [], []
    for key, stimulus_names, variables, covariates, *values in cursor:
        session_id = values[_IDENTIFIER_FIELDS.index("id")]
        row_label = f"session {session_id}"
        keys.append(key)
        rows.append(
            (
                queries.decode_stimulus_names(session_id, stimulus_names),
                queries.decode_json_object("sessions", row_label, "variables", variables),
                queries.decode_json_object("sessions", row_label, "covariates", covariates),
                *values,
            )
        )
    # With dtype=object, all trials of a session reference one copy of each string.
    columns = ["stimulus_names", *json_names, *names]
    return pd.DataFrame(rows, pd.Index(keys, dtype=int), columns, dtype=object)


def _read_trial_fields(
    connection: Connection,
    sessions: pd.DataFrame,
    presentation: bool,
    unscored: bool,
    other_data: bool,
    has_custom_models: bool,
) -> pd.DataFrame:
    """Return the stored fields of the trials of `sessions`, sorted by session key and number."""
    kind_predicate = "1" if unscored else "kind IN ('scored', 'timeout')"
    session_keys = ", ".join(map(str, sessions.index))
    source = f"FROM trials WHERE session IN ({session_keys}) AND {kind_predicate}"
    optional_names = [
        "row",
        *["other"] * other_data,
        *(_OPTIONAL_PRESENTATION_FIELDS if presentation else ["target", "onset_s"]),
        *["stimulus"] * bool(has_custom_models and not presentation),
    ]
    names = ["session", "number", *queries.OBSERVATION_FIELDS, *_RESPONSE_FIELDS]
    names += _PRESENTATION_FIELDS if presentation else ()
    nullable_names = [*optional_names, *(name for name in names if name in _NULLABLE_FIELDS)]
    count_expressions = ", ".join(map("count({})".format, nullable_names))
    counts = connection.execute(f"SELECT {count_expressions} {source}").fetchone()
    null_names = {name for name, count in zip(nullable_names, counts, strict=True) if not count}
    all_names = names + [name for name in optional_names if name not in null_names]
    # Fetching NULL takes as long as fetching a value.
    names = [name for name in all_names if name not in null_names]
    cursor = connection.execute(f"SELECT {', '.join(names)} {source} ORDER BY session, number")
    chunks = [_convert_rows([], names)]
    try:
        while rows := cursor.fetchmany(_FETCH_ROW_COUNT):
            chunks.append(_convert_rows(rows, names))
    except ValueError:
        queries.validate_stored_trials(connection, sessions["id"])
        raise
    table = pd.concat(chunks, ignore_index=True)
    for name in null_names.intersection(all_names):
        cells = np.full(len(table), None if name in _TEXT_FIELDS else np.nan)
        table[name] = pd.Series(cells, dtype=cells.dtype)
    return table[all_names]


def _convert_rows(rows: list[queries.Row], names: list[str]) -> pd.DataFrame:
    """Convert `_TEXT_FIELDS` to deduplicated strings, and all other columns to float."""
    matrix = np.array(rows, dtype=object).reshape(len(rows), len(names))
    columns = {}
    for name, values in zip(names, matrix.T, strict=True):
        if name in _TEXT_FIELDS:
            codes, texts = pd.factorize(values)
            columns[name] = pd.Series(np.array([*texts, None], object)[codes], dtype=object)
        else:
            columns[name] = pd.Series(values.astype(float))
    return pd.DataFrame(columns)


def _are_stimuli_valid(
    masks: dict[StimulusNames, Array], site_values: Array, intensities: Array
) -> bool:
    """Vectorize the stimulus checks of `queries.read_trials`. `masks` selects each one's trials."""
    for names, mask in masks.items():
        minimum, maximum = get_intensity_limits(names)
        is_valid = (intensities >= minimum) & (intensities <= maximum)
        if names == DEFAULT_STIMULUS_NAMES:
            is_valid &= ~np.isnan(site_values)
        if (mask & ~is_valid).any():
            return False
    return True


def _label_stimuli(
    masks: dict[StimulusNames, Array], site_values: Array, intensities: Array
) -> pd.DataFrame:
    """Return one column per stimulus name, with NaN in the trials of sessions that lack it."""
    columns: dict[str, Array] = {}
    for names, mask in (masks or {DEFAULT_STIMULUS_NAMES: np.empty(0, bool)}).items():
        for name, values in zip(names, (site_values, intensities), strict=True):
            if name is not None:
                columns[name] = np.where(mask, values, columns.get(name, np.nan))
    return pd.DataFrame(columns)


def _build_session_labels(
    connection: Connection,
    sessions: pd.DataFrame,
    include_notes: bool,
    reserved_names: Collection[str],
) -> pd.DataFrame:
    """Return the labels, visit columns, variables and covariates of each of `sessions`."""
    keys = sessions.index
    _validate_ages(sessions["id"], sessions["covariates"])
    covariates = _fill_time_invariant_covariates(
        sessions["participant"].tolist(), sessions["covariates"].tolist()
    )
    variables = [
        viewing_variables | user_variables
        for viewing_variables, user_variables in zip(
            _find_viewing_variables(sessions["viewing"]), sessions["variables"], strict=True
        )
    ]
    visit_by_key = {
        (visit.participant, visit.id): visit
        for visit in read_visits(connection, set(sessions["participant"]))
    }
    rehearsal_visit = StoredVisit(name="rehearsal")
    visit_keys = zip(sessions["participant"], sessions["visit"], strict=True)
    visits = [visit_by_key.get(key, rehearsal_visit) for key in visit_keys]

    def build_visit_column(name: str, dtype: type = object) -> pd.Series:
        return pd.Series([getattr(visit, name) for visit in visits], keys, dtype)

    table = sessions[list(_IDENTIFIER_FIELDS)].rename(columns={"id": "session"})
    table = table.assign(
        visit=build_visit_column("name"),
        visit_number=build_visit_column("number", float),
        date=build_visit_column("date"),
    ).join(sessions[list(_STATE_FIELDS)].astype({"reference": bool}))
    table["variables"] = pd.Series([",".join(names) or None for names in variables], keys, object)
    for name in NOTE_FIELDS if include_notes else ():
        if (notes := build_visit_column(name)).notna().any():
            table[f"visit_{name}"] = notes
    for name, column in MARK_COLUMNS.items():
        if sessions[name].any():
            table[column] = sessions[name] if name == "event" else sessions[name].astype(bool)
    rows = [first | second for first, second in zip(covariates, variables, strict=True)]
    return table.join(_expand_dicts(rows, keys, "covariate", reserved_names))


def _validate_ages(session_ids: Iterable[str], covariates: Iterable[dict[str, Any]]) -> None:
    for session_id, values in zip(session_ids, covariates, strict=True):
        try:
            validate_age(values.get("age"))
        except InputError as error:
            raise InputError(
                f"Session {session_id}: {error} Correct it with `ado-psychopy study correct`."
            ) from None


def _fill_time_invariant_covariates(
    codes: list[str], covariates: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Fill each missing time-invariant covariate for which the participant has a single value."""
    distinct_values: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for code, session_covariates in zip(codes, covariates, strict=True):
        for name, value in session_covariates.items():
            is_invariant = normalize_name(name) in _TIME_INVARIANT_COVARIATES
            if is_invariant and value not in distinct_values[code][name]:
                distinct_values[code][name].append(value)
    return [
        {name: values[0] for name, values in distinct_values[code].items() if len(values) == 1}
        | session_covariates
        for code, session_covariates in zip(codes, covariates, strict=True)
    ]


def _find_viewing_variables(viewing_texts: pd.Series) -> list[dict[str, Any]]:
    """Return each session's values of the viewing conditions that differ between sessions."""
    distinct_texts = viewing_texts.dropna().unique()
    if len(distinct_texts) < 2:
        return [{}] * len(viewing_texts)
    from ado_psychopy.data.condition_key import parse_viewing_conditions

    variables_by_text = {
        text: viewing.variables
        for text in distinct_texts
        if (viewing := parse_viewing_conditions(text))
    }
    first, *others = variables_by_text.values()
    names = [name for name in first if any(other[name] != first[name] for other in others)]
    return [
        {name: variables_by_text[text][name] for name in names if text in variables_by_text}
        for text in viewing_texts
    ]


def _expand_json_column(
    name: str, texts: pd.Series, reserved_names: Collection[str]
) -> pd.DataFrame:
    """Return one column for each key of the JSON objects in `texts`."""
    codes, distinct_texts = pd.factorize(texts)
    rows = [queries.decode_json_object("trials", "a trial", name, text) for text in distinct_texts]
    if (codes < 0).any():
        rows.append({})  # NULL has the code -1, which selects this last row
    return _expand_dicts(rows, None, name, reserved_names).take(codes).reset_index(drop=True)


def _expand_dicts(
    rows: list[dict[str, Any]], index: pd.Index | None, prefix: str, reserved_names: Collection[str]
) -> pd.DataFrame:
    """Return one column per key, with `prefix` before `reserved_names`. Containers become JSON."""
    flat_rows = [
        {
            name: queries.encode_json(value) if isinstance(value, (list, dict)) else value
            for name, value in row.items()
        }
        for row in rows
    ]
    new_names = {name: f"{prefix}_{name}" for name in reserved_names}
    return pd.DataFrame(flat_rows, index).rename(columns=new_names)


def _merge_columns(table: pd.DataFrame, extra: pd.DataFrame, prefix: str) -> pd.DataFrame:
    """Append the columns of `extra` to `table`.

    Two columns of one name are coalesced, unless a row has a value in both. In that case the
    column of `extra` gets `prefix`.
    """
    for name in table.columns.intersection(extra.columns):
        if (table[name].notna() & extra[name].notna()).any():
            extra = extra.rename(columns={name: f"{prefix}_{name}"})
        else:
            table[name] = table[name].astype(object).where(table[name].notna(), extra.pop(name))
            table[name] = table[name].infer_objects()
    return pd.concat([table, extra], axis=1)
