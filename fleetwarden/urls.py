from django.contrib import admin
from django.urls import include, path, re_path
from django.views.generic import RedirectView

from fleetwarden import monitoring
from fleetwarden.api.errors import ROOT
from fleetwarden.api.urls import api
from fleetwarden.mcp.server import mcp

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:index")),
    path("", include("fleet.checkin.urls")),
    path("conversation/", include("agent.web.urls")),
    path("admin/", admin.site.urls),
    path(ROOT, api.urls),
    re_path(r"^mcp/?$", mcp, name="mcp"),
    re_path(r"^healthz/?$", monitoring.healthz, name="healthz"),
    re_path(r"^metrics/?$", monitoring.metrics, name="metrics"),
]
