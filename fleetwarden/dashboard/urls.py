from fleet.admin import operating
from fleet.admin.pages import route
from fleet.roles import ADMINISTER, OPERATE, VIEW
from fleetwarden.backtests import views as backtests
from fleetwarden.dashboard import costs, home
from fleetwarden.going_live import views as going_live

urlpatterns = [
    route("", home.dashboard, "index", VIEW),
    route("charts/", home.plots, "charts", VIEW),
    route("costs/", costs.page, "costs", VIEW),
    route("going-live/", going_live.page, "going_live", OPERATE),
    route("going-live/limits/", going_live.limits, "going_live_limits", ADMINISTER),
    route("going-live/worker/", going_live.worker, "going_live_worker", ADMINISTER),
    route("going-live/tunnel/", going_live.tunnel_page, "going_live_tunnel", ADMINISTER),
    route("backtest/", backtests.start, "backtest", OPERATE),
    route("backtest/charts.js", backtests.charts_script, "backtest_charts", OPERATE),
    route("backtest/<int:pk>/", backtests.detail, "backtest_detail", OPERATE),
    route("backtest/<int:pk>/stop/", backtests.stop, "backtest_stop", OPERATE),
    route("backtest/<int:pk>/report/", backtests.report, "backtest_report", OPERATE),
    route("backtest/<int:pk>/data/", backtests.data, "backtest_data", OPERATE),
    route("do/<slug:name>/", operating.operate, "operate", VIEW),  # each operation names its own role
]
