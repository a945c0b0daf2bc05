from agent.web import controls, views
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
    route("search/", views.find, "search", VIEW),
    route("feedback/", controls.send_feedback, "feedback", OPERATE),
    route("wakeup/<int:pk>/cancel/", controls.cancel_wake_up, "cancel_wake_up", OPERATE),
]
