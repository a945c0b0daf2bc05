from fleet.admin import operating
from fleet.admin.pages import route
from fleet.roles import OPERATE, VIEW
from fleetwarden.dashboard import checklist, costs, home

urlpatterns = [
    route("", home.dashboard, "index", VIEW),
    route("charts/", home.plots, "charts", VIEW),
    route("costs/", costs.page, "costs", VIEW),
    route("going-live/", checklist.page, "going_live", OPERATE),
    route("do/<slug:name>/", operating.operate, "operate", VIEW),  # each operation names its own role
]
