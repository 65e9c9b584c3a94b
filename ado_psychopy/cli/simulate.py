"""`ado-psychopy simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from ado_psychopy.cli.model_file import ModelFileOption, load_model_file
from ado_psychopy.cli.options import (
    OverwriteOption,
    SchedulerOption,
    WorkerCountOption,
    create_panel_option,
    parse_name_value_pairs,
)
from ado_psychopy.errors import InputError


def run_command(
    out: Annotated[Path, typer.Option(help="The output directory for the tables and figures.")],
    protocol: Annotated[
        Path | None, create_panel_option("Protocol", "A TOML file, as `init` writes.")
    ] = None,
    study: Annotated[
        Path | None,
        create_panel_option("Protocol", "Take the protocol, display and prior or norms from it."),
    ] = None,
    model_file: ModelFileOption = None,
    model_name: Annotated[
        str | None,
        create_panel_option("Protocol", "Select this model of the study or the model file."),
    ] = None,
    prior: Annotated[str | None, create_panel_option("Protocol", "A prior file, or broad.")] = None,
    goal: Annotated[
        str | None,
        create_panel_option("Protocol", "Overrides the protocol's goal, such as screening."),
    ] = None,
    trials: Annotated[
        int | None, create_panel_option("Protocol", "The maximum per condition.")
    ] = None,
    observers: Annotated[
        Path | None,
        create_panel_option("Observers", "A table of curves or a prior file. Default: the prior."),
    ] = None,
    sessions: Annotated[
        int | None,
        create_panel_option(
            "Observers", "The number simulated. Default: 40, or 200 for screening."
        ),
    ] = None,
    covariate: Annotated[
        list[str] | None,
        create_panel_option(
            "Observers", "A covariate of every observer, such as age=70.", metavar="NAME=VALUE"
        ),
    ] = None,
    effect: Annotated[
        float | None,
        create_panel_option("Power", "Compute the power to detect a contrast of this size."),
    ] = None,
    people: Annotated[
        list[int] | None,
        create_panel_option("Power", "A group size. Repeatable. Default: 4 to 256."),
    ] = None,
    visit_sd: Annotated[
        float | None,
        create_panel_option("Power", "SD of an eye's true outcome between visits. AULCSF: 0.065."),
    ] = None,
    condition: Annotated[
        list[str] | None,
        create_panel_option(
            "Power",
            "Put the effect on these conditions, as in cue=valid. Repeat for an interaction.",
            metavar="FILTER",
        ),
    ] = None,
    condition_sd: Annotated[
        float | None,
        create_panel_option("Power", "SD of a condition's true outcome. Default: half --visit-sd."),
    ] = None,
    outcome: Annotated[
        str | None, create_panel_option("Power", "As for compare.", metavar="NAME")
    ] = None,
    range_cpd: Annotated[
        tuple[float, float] | None,
        create_panel_option(
            "Power", "As for compare.", "--range-cpd", "--range", metavar="LOW HIGH"
        ),
    ] = None,
    frequency_cpd: Annotated[
        list[float] | None,
        create_panel_option(
            "Power",
            "Sensitivity at this frequency. Give two for their difference.",
            "--frequency-cpd",
            "--frequency",
        ),
    ] = None,
    slope: Annotated[
        str | None,
        create_panel_option(
            "Power", "The effect is a slope over these values, such as 1,2,3,4.", metavar="VALUES"
        ),
    ] = None,
    alpha: Annotated[float, create_panel_option("Power", "The significance level.")] = 0.05,
    textbook: Annotated[bool, typer.Option(help="Also simulate the published method.")] = True,
    seed: Annotated[int, typer.Option(help="The same seed gives the same results.")] = 0,
    figure_format: Annotated[str, typer.Option("--format", help="png, svg or pdf.")] = "png",
    overwrite: OverwriteOption = False,
    workers: WorkerCountOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Simulate a protocol to estimate its error, its power or its screening rates."""
    from ado_psychopy.analysis.planning.plan_study import plan_study
    from ado_psychopy.analysis.planning.power import DEFAULT_GROUP_SIZES
    from ado_psychopy.data.values import parse_number
    from ado_psychopy.plotting.output_directory import OutputDirectory
    from ado_psychopy.reports.outputs.plan import PLAN_TABLE_NAMES, list_plan_files, save_plan
    from ado_psychopy.utils.parallel import Workers

    output_directory = OutputDirectory.from_path(out, overwrite)
    output_directory.check_overwrite(list_plan_files(PLAN_TABLE_NAMES, figure_format))
    models = [model for model in load_model_file(model_file) if model_name in (None, model.name)]
    if model_file and len(models) != 1:
        raise InputError(
            f"{model_file} has {len(models)} matching models. Select one with --model-name NAME."
        )
    plan = plan_study(
        protocol,
        model=models[0] if models else None,
        model_name=model_name,
        prior=prior,
        observers=observers,
        study=study,
        goal=goal,
        trials=trials,
        covariates=parse_name_value_pairs("--covariate", covariate),
        sessions=sessions,
        textbook=textbook,
        effect=effect,
        people=people or DEFAULT_GROUP_SIZES,
        visit_sd=visit_sd,
        condition=condition or (),
        condition_sd=condition_sd,
        outcome=outcome,
        range_cpd=range_cpd,
        frequency_cpd=frequency_cpd or None,
        slope=list(map(parse_number, slope.split(","))) if slope else (),
        alpha=alpha,
        seed=seed,
        workers=Workers(workers, scheduler),
    )
    typer.echo(plan)
    output_paths = save_plan(plan, out, format=figure_format, overwrite=overwrite)
    typer.echo(f"\nWrote to {out}: {', '.join(path.name for path in output_paths)}.")
