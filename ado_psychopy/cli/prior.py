"""`ado-psychopy prior`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ado_psychopy.cli.model_file import ModelFileOption, load_model_file
from ado_psychopy.cli.options import OverwriteOption, parse_name_value_pairs
from ado_psychopy.cli.reading import (
    FilesArgument,
    PercentCorrectOption,
    ReadOptions,
    add_reading_options,
    exit_if_batch_failed,
    read_and_report,
    read_with_criterion_shift,
)
from ado_psychopy.errors import InputError
from ado_psychopy.plotting.output_directory import OutputDirectory, validate_figure_format

if TYPE_CHECKING:
    from ado_psychopy.data.condition_key import ViewingConditions
    from ado_psychopy.io.batch import Batch
    from ado_psychopy.population.prior import Prior

app = typer.Typer(no_args_is_help=True, help="Fit, state, show and validate priors.")

PriorFileArgument = Annotated[Path, typer.Argument(help="A prior's JSON file.", show_default=False)]
OutputFileOption = Annotated[Path, typer.Option(help="The JSON file to write.", show_default=False)]
FigureFileOption = Annotated[
    Path | None, typer.Option("--figure", help="Draw its curves to this .png, .svg or .pdf.")
]
ProtocolFileOption = Annotated[
    Path | None,
    typer.Option("--protocol", help="The protocol whose viewing conditions the prior belongs to."),
]
_THRESHOLD_PANEL = "Files of thresholds, in place of trials"


def _create_range_option(help_text: str) -> Any:
    return typer.Option(metavar="TYPICAL LOW HIGH", help=help_text)


@app.command("fit")
@add_reading_options
def run_fit_command(
    files: FilesArgument,
    out: OutputFileOption,
    reading: ReadOptions,
    formula: Annotated[
        str | None, typer.Option(help='Covariates, as in "age + group". Default: age.')
    ] = None,
    subpopulations: Annotated[
        int | None, typer.Option(min=1, max=3, help="Default: the number that predicts best.")
    ] = None,
    protocol: ProtocolFileOption = None,
    percent_correct: PercentCorrectOption = None,
    noise_sd: Annotated[
        float | None,
        typer.Option(help="In log10 units. Default: estimated.", rich_help_panel=_THRESHOLD_PANEL),
    ] = None,
    figure: FigureFileOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Learn a prior from earlier participants' trials or thresholds."""
    from ado_psychopy.population.fit import fit_prior, fit_prior_from_thresholds

    _check_output_paths(overwrite, out, figure)
    fit_options: dict[str, Any] = {
        "viewing": _load_viewing_conditions(protocol),
        "subpopulations": subpopulations or "auto",
        "pool": reading.pool,
    }
    if noise_sd is not None and percent_correct is None:
        raise InputError("For thresholds, give both --percent-correct and --alternatives.")
    batch, _ = _read_with_known_criterion(files, reading, percent_correct)
    table = batch.trials
    if percent_correct is not None and reading.n_alternatives is not None:
        prior = fit_prior_from_thresholds(
            table,
            percent_correct,
            reading.n_alternatives,
            formula,
            noise_sd=noise_sd,
            **fit_options,
        )
    else:
        prior = fit_prior(table, formula, **fit_options)
    if prior.is_broad:
        reasons = "".join(
            f" Left out, {reason}: {count}."
            for reason, count in prior.excluded_session_counts.items()
        )
        raise InputError(f"There is no finished, reliable session to learn from.{reasons}")
    _save_prior(prior, out, figure, overwrite)
    exit_if_batch_failed(batch)


@app.command("state")
def run_state_command(
    out: OutputFileOption,
    peak_sensitivity: Annotated[
        tuple[float, float, float] | None, _create_range_option("1 / contrast.")
    ] = None,
    peak_frequency_cpd: Annotated[
        tuple[float, float, float] | None, _create_range_option("Cycles per degree.")
    ] = None,
    bandwidth_octaves: Annotated[
        tuple[float, float, float] | None, _create_range_option("Full width at half height.")
    ] = None,
    truncation: Annotated[
        tuple[float, float, float] | None,
        _create_range_option("The fall to low frequencies, in log10 units."),
    ] = None,
    protocol: ProtocolFileOption = None,
    figure: FigureFileOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Specify a prior by each parameter's typical value and 95% population range."""
    from ado_psychopy.csf.elicitation import state_prior

    _check_output_paths(overwrite, out, figure)
    prior = state_prior(
        peak_sensitivity=peak_sensitivity,
        peak_frequency_cpd=peak_frequency_cpd,
        bandwidth_octaves=bandwidth_octaves,
        truncation=truncation,
        viewing=_load_viewing_conditions(protocol),
    )
    _save_prior(prior, out, figure, overwrite)


@app.command("show")
def run_show_command(
    file: PriorFileArgument,
    covariate: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A covariate, such as age=63.")
    ] = None,
    figure: FigureFileOption = None,
    model_file: ModelFileOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Print a prior's source and the curves that it implies."""
    from ado_psychopy.population.prior import Prior

    _check_output_paths(overwrite, None, figure)
    load_model_file(model_file)
    _print_prior(Prior.load(file), figure, parse_name_value_pairs("--covariate", covariate))


@app.command("validate")
@add_reading_options
def run_validate_command(
    file: PriorFileArgument,
    reading: ReadOptions,
    files: Annotated[
        list[Path] | None, typer.Argument(help="Trials or thresholds of held-out participants.")
    ] = None,
    protocol: ProtocolFileOption = None,
    percent_correct: PercentCorrectOption = None,
) -> None:
    """Check a prior file, and how well it predicts held-out trials or thresholds."""
    from ado_psychopy.population.prior import Prior

    prior = Prior.load(file).adapt_to_viewing(_load_viewing_conditions(protocol))
    typer.echo("\n".join([f"{file} is valid: {prior}.", *prior.viewing_notes]))
    if files:
        from ado_psychopy.csf.prior_summary import format_validation
        from ado_psychopy.population.validation import validate_prior

        batch, criterion_shift = _read_with_known_criterion(files, reading, percent_correct)
        typer.echo(
            format_validation(validate_prior(prior, batch.trials, reading.pool, criterion_shift))
        )
        exit_if_batch_failed(batch)


@app.command("rank")
@add_reading_options
def run_rank_command(
    files: FilesArgument,
    reading: ReadOptions,
    formula: Annotated[list[str] | None, typer.Option(help="A formula to try. Repeatable.")] = None,
) -> None:
    """Rank formulas and numbers of subpopulations by cross-validated prediction."""
    from ado_psychopy.population.validation import rank_population_models

    batch = read_and_report(files, reading)
    ranking = rank_population_models(batch.trials, formula or (), reading.pool)
    typer.echo(ranking.replace({"formula": {"": "(none)"}}).round(2).to_string(index=False))
    typer.echo("Among rows within a standard error of the first, prefer the simplest.")
    exit_if_batch_failed(batch)


def _read_with_known_criterion(
    files: list[Path], reading: ReadOptions, percent_correct: float | None
) -> tuple["Batch", float]:
    batch, criterion_shift = read_with_criterion_shift(files, reading, percent_correct)
    if percent_correct is None and "correct" not in batch.trials:
        raise InputError(
            "These are thresholds, and a prior needs the criterion at which they were measured. "
            "Give --percent-correct and --alternatives: a three-down, one-up staircase with two "
            "intervals is --percent-correct 79.4 --alternatives 2."
        )
    return batch, criterion_shift


def _check_output_paths(
    overwrite: bool, output_path: Path | None, figure_path: Path | None
) -> None:
    # Requiring .json prevents --overwrite from replacing a study or a trial table.
    if output_path and output_path.suffix.lower() != ".json":
        raise InputError(f"--out must be a .json file; got {output_path}.")
    if figure_path:
        validate_figure_format(figure_path.suffix)
    for path in filter(None, (output_path, figure_path)):
        OutputDirectory.from_path(path.parent, overwrite).check_overwrite([path.name])


def _load_viewing_conditions(protocol_path: Path | None) -> "ViewingConditions | None":
    if protocol_path is None:
        return None
    from ado_psychopy.session.protocol.protocol import Protocol

    protocol = Protocol.load(protocol_path)
    viewings = {protocol.build_viewing(condition) for condition in protocol.conditions}
    if len(viewings) > 1:
        raise InputError(
            f"{protocol_path} has {len(viewings)} sets of viewing conditions, but a prior "
            "requires exactly one. Pass a protocol with only that condition."
        )
    return viewings.pop()


def _save_prior(
    prior: "Prior", output_path: Path, figure_path: Path | None, overwrite: bool
) -> None:
    prior.save(output_path, overwrite)
    _print_prior(prior, figure_path)
    typer.echo(f"Wrote the prior to {output_path}.")


def _print_prior(
    prior: "Prior", figure_path: Path | None, covariates: dict[str, str] | None = None
) -> None:
    from ado_psychopy.csf.prior_summary import format_prior

    typer.echo(format_prior(prior, covariates))
    if figure_path:
        from ado_psychopy.plotting.style import save_figure
        from ado_psychopy.reports.figures.prior import create_prior_figure

        saved_path = save_figure(create_prior_figure(prior, covariates), figure_path)
        typer.echo(f"Drew its curves in {saved_path}.")
