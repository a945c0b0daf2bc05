from fleet.admin.pages import route
from fleet.roles import ADMINISTER, OPERATE, VIEW
from fleetwarden.dashboard import controls, costs, home

# Operators may pause and drain, which only stop things. Choosing a mode is changing Policy.
urlpatterns = [
    route("", home.dashboard, "index", VIEW),
    route("charts/", home.plots, "charts", VIEW),
    route("costs/", costs.page, "costs", VIEW),
    route("run-now/", controls.run_now, "run_now", OPERATE),
    route("pause/", controls.pause, "pause", OPERATE),
    route("drain-all/", controls.drain_all, "drain_all", OPERATE),
    route("try-one-worker/", controls.try_one_worker, "try_one_worker", OPERATE),
    route("rollout/start/", controls.start_rollout, "start_rollout", OPERATE),
    route("rollout/back/", controls.go_back, "go_back", ADMINISTER),
    route("rollout/cancel/", controls.cancel_rollout, "cancel_rollout", OPERATE),
    route("mode/<slug:mode>/", controls.switch_mode, "switch_mode", ADMINISTER),
]
