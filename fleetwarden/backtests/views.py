from importlib.metadata import distribution
from pathlib import Path

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.template.loader import render_to_string
from django.urls import reverse

from fleet import pools
from fleet.admin import pages
from fleet.errors import FleetError
from fleet.links import in_pool
from fleet.models import Pool
from fleetwarden.backtests import orders, running
from fleetwarden.backtests.form import TOO_LARGE, BacktestForm
from fleetwarden.models import Backtest

STOP_POLLING = 286  # to htmx


def start(request: HttpRequest) -> HttpResponseBase:
    """`?like=7` starts from that backtest's values and file."""
    backtests = list(Backtest.objects.without_reports())
    earlier: orders.Order = next((each.order for each in backtests if str(each.pk) == request.GET.get("like")), {})
    form = BacktestForm(request, earlier)
    if form.is_valid():
        try:
            started = running.start(form.order, form.cleaned_data["file"], pages.name_of(request))
        except FleetError as error:
            form.add_error(None, str(error))
        else:
            return redirect("admin:backtest_detail", started.pk)
    return pages.render(
        request,
        "admin/backtest/start.html",
        title=Pool.naming("Backtest"),
        form=form,
        too_large=TOO_LARGE,
        backtests=[each for each in backtests if pools.chosen() in ("", each.pool) or each.is_running],
    )


def detail(request: HttpRequest, pk: int) -> HttpResponseBase:
    """htmx asks for the same address, and gets only the part that changes."""
    backtest = get_object_or_404(Backtest.objects.without_reports(), pk=pk)
    again = reverse("admin:backtest", query={"like": pk})
    if Pool.several():
        again = in_pool(again, backtest.pool)
    if "HX-Request" not in request.headers:
        return pages.render(request, "admin/backtest/detail.html", title=str(backtest), backtest=backtest, again=again)
    response = pages.render(request, "admin/backtest/state.html", backtest=backtest, again=again)
    if not backtest.is_running:
        response.status_code = STOP_POLLING
    return response


def stop(request: HttpRequest, pk: int) -> HttpResponseBase:
    if request.method == "POST":
        running.stop(pk, pages.name_of(request))
    return redirect("admin:backtest_detail", pk)


def report(request: HttpRequest, pk: int) -> HttpResponse:
    return HttpResponse(get_object_or_404(Backtest, pk=pk, state=Backtest.State.DONE).report)


def data(request: HttpRequest, pk: int) -> HttpResponse:
    backtest = get_object_or_404(Backtest, pk=pk, state=Backtest.State.DONE)
    headers = {"Content-Disposition": f'attachment; filename="backtest-{pk}.json"'}
    return HttpResponse(backtest.data, content_type="application/json", headers=headers)


def charts_script(request: HttpRequest) -> HttpResponse:
    """The site allows no inline script. Importing plotly for its file would cost the server memory for good."""
    plotly = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
    parts = [plotly.read_bytes(), b"\n;", render_to_string("backtest/report.js").encode()]
    return HttpResponse(parts, content_type="text/javascript; charset=utf-8")
