"""Script fragments shared by the Builder Components."""

import re
from typing import Any

from psychopy.experiment.params import Param

from ado_psychopy.plugin.builder.fields import HOOK_FIELDS, SESSION_FIELDS


def write_preparation(buff: Any) -> None:
    buff.writeOnceIndentedLines(
        "from ado_psychopy.plugin import runtime as ado_runtime\nado_runtime.prepare()\n"
    )


def write_protocol_check(buff: Any, params: dict[str, Param]) -> None:
    write_preparation(buff)
    if not _is_code_param(params["protocol"]):
        buff.writeOnceIndentedLines(
            f"ado_runtime.load_protocol(__file__, {format_param(params['protocol'])})\n"
        )


def write_start(buff: Any, params: dict[str, Param], runtime_class: str, **keywords: Any) -> None:
    """Write the runtime object's constructor call, ahead of the stimuli that use its display."""
    variable_names = [
        name
        for name, field in SESSION_FIELDS.items()
        if field.tab != "Display" and _is_code_param(params[name])
    ]
    name = params["name"].val
    lines = [
        f"{name} = {runtime_class}(",
        f"    win, thisExp, __file__, {name!r},",
        "    fields=dict(",
        *(
            f"        {field}={format_param(params[field])},"
            for field in SESSION_FIELDS
            if field not in variable_names
        ),
        f"        resume={bool(params['resume'])},",
        "    ),",
        "    variable_fields=lambda: dict(",
        *(f"        {field}={params[field]}," for field in variable_names),
        "    ),",
        *(f"    {keyword}={value!r}," for keyword, value in keywords.items()),
        ")\n",
    ]
    buff.writeOnceIndentedLines("\n".join(lines))


def write_measurement(buff: Any, component: Any) -> None:
    options: dict[str, Any] = {"allowQuit": bool(component.exp.settings.params["Enable Escape"])}
    options |= {name: str(component.params[name]).strip() for name in HOOK_FIELDS}
    keywords = ", ".join(f"{name}=({value})" for name, value in options.items() if value != "")
    buff.writeIndentedLines(
        f"if not {component.name}.measure({keywords}):\n"
        "    endExperiment(thisExp, win=win)\n"
        "    return\n"
    )


def write_trial_start(buff: Any, trial: Any) -> None:
    buff.writeIndentedLines(
        f"if not {trial.name}.begin_trial(routineTimer):\n    continueRoutine = False\n"
    )


def format_param(param: Param) -> str:
    """Return the parameter's code. PsychoPy would reduce a UNC path's two backslashes to one."""
    if param.valType == "file" and str(param.val).lstrip().startswith("\\\\"):
        return repr("/" + re.sub(r"[\\/]+", "/", param.val.strip()))
    return str(param)


def _is_code_param(param: Param) -> bool:
    return str(param.val).startswith("$")
