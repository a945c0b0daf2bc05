from agent.web import views
from fleet.admin.pages import route
from fleet.roles import OPERATE, VIEW

app_name = "conversation"
urlpatterns = [
    route("", views.thread, "thread", VIEW),
    route("threads/<int:pk>/", views.thread, "thread", VIEW),
    route("threads/<int:pk>/before/<int:before>/", views.older, "older", VIEW),
    route("threads/<int:pk>/updates/", views.updates, "updates", VIEW),
    route("threads/<int:pk>/export.<slug:extension>", views.download, "export", VIEW),
    route("messages/<int:pk>/", views.message, "message", VIEW),
    route("exhibit/<int:pk>.csv", views.download_table, "table", VIEW),
    route("search/", views.find, "search", VIEW),
    route("feedback/", views.send_feedback, "feedback", OPERATE),
    route("wakeup/<int:pk>/cancel/", views.cancel_wake_up, "cancel_wake_up", OPERATE),
]
