"""The page of one model's analyses."""

from branchsweep_base.outputs import Kind
from dashboards.pages.models import analysis_panel
from dashboards.pages.render import render
from trainers.analysis.report import Analysis

ANALYSIS_PAGE = Kind("a page of analyses", (b'<div id="analysis" data-analysis=',))


def analysis_page(analysis: Analysis) -> str:
    """An analysis as plots, in one HTML page."""
    return render("analysis.html", title=analysis.name, panel=analysis_panel(analysis))
