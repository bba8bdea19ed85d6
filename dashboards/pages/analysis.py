"""The page of one model's analyses."""

from dashboards.pages.models import analysis_panel
from dashboards.pages.render import render
from trainers.analysis.report import Analysis


def analysis_page(analysis: Analysis) -> str:
    """An analysis as plots, in one HTML page."""
    return render("analysis.html", title=analysis.name, panel=analysis_panel(analysis))
