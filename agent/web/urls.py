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
    route("reset/", controls.reset, "reset", OPERATE),
    route("actions/<int:pk>/approve/", controls.approve_action, "approve_action", OPERATE),
    route("actions/<int:pk>/reject/", controls.reject_action, "reject_action", OPERATE),
    route("rules/<int:pk>/confirm/", controls.confirm_rule, "confirm_rule", OPERATE),
    route("rules/<int:pk>/reject/", controls.reject_rule, "reject_rule", OPERATE),
    route("decide/", controls.decide, "decide", OPERATE),
    route("knowledge/<int:pk>/decide/", controls.decide_note, "decide_note", OPERATE),
    route("wakeup/<int:pk>/cancel/", controls.cancel_wake_up, "cancel_wake_up", OPERATE),
]
