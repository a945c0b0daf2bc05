from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:index")),
    path("", include("fleet.checkin.urls")),
    path("conversation/", include("agent.web.urls")),
    path("admin/", admin.site.urls),
]
