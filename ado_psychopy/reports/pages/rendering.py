"""Renders self-contained pages with autoescaping, as HTML or PDF."""

import io
import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ado_psychopy import __version__
from ado_psychopy.errors import InputError
from ado_psychopy.plotting.output_directory import OutputDirectory
from ado_psychopy.reports.disclaimers import CLINICAL_DISCLAIMER, RESEARCH_USE_NOTICE
from ado_psychopy.utils.output_files import write_output_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PDF_SUFFIX = ".pdf"
PAGE_SUFFIXES = (".html", ".htm", PDF_SUFFIX)


def validate_page_path(path: str | os.PathLike[str], overwrite: bool) -> Path:
    output_path = Path(path).expanduser()
    if output_path.suffix.lower() not in PAGE_SUFFIXES or output_path.is_dir():
        raise InputError(
            f"Cannot write a report to {output_path}. Specify a file path ending in .html or .pdf."
        )
    OutputDirectory(output_path.parent, overwrite).check_overwrite([output_path.name])
    return output_path


def write_page(path: Path, template_name: str, **context: Any) -> Path:
    """Render `template_name` to `path`, whose suffix selects HTML or PDF. It is owner-only."""
    html = _get_environment().get_template(template_name).render(**context)
    write_output_file(path, _convert_to_pdf(html) if path.suffix.lower() == PDF_SUFFIX else html)
    return path


def _convert_to_pdf(html: str) -> bytes:
    """Lay out `html` on A4. The pages' contents also fit on Letter paper."""
    try:
        import plutoprint
    except ImportError as error:  # setup.cfg omits it where it has no wheel
        raise InputError(
            f"PDF output needs the plutoprint package ({error}), which has no build for Intel "
            "Macs. Write an .html file, and save it as PDF from a browser's print dialog."
        ) from None
    book, stream = plutoprint.Book(plutoprint.PAGE_SIZE_A4), io.BytesIO()
    book.load_html(html)
    book.write_to_pdf_stream(stream)
    return stream.getvalue()


def _render_inline_svg(figure: "Figure") -> Markup:
    from ado_psychopy.plotting.style import render_svg_element

    return Markup(render_svg_element(figure))


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "clinical_disclaimer": CLINICAL_DISCLAIMER,
        "research_use_notice": RESEARCH_USE_NOTICE,
    }
    environment.globals["version"] = __version__
    environment.filters["inline_svg"] = _render_inline_svg
    return environment
