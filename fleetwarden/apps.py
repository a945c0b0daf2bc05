from django.contrib import admin
from django.contrib.admin import apps as stock


def _keep_alert_test(problems: list[str], **_: object) -> None:
    from fleetwarden import doctor  # here, so that no command waits for all that the checks import

    doctor.keep_alert_test(problems)


class AdminConfig(stock.AdminConfig):
    default = False  # or Django would take it for the configuration of this package
    default_site = "fleetwarden.site.Site"

    def ready(self) -> None:
        super().ready()
        from axes.models import AccessAttempt
        from django.contrib.auth.models import User
        from django_q.signals import pre_execute

        from fleet import signals
        from fleet.models import Policy
        from fleetwarden.access.admin import TokenAdmin
        from fleetwarden.access.lockouts import LockoutAdmin
        from fleetwarden.access.users import UserAdmin
        from fleetwarden.models import ApiToken

        pre_execute.connect(lambda **_: Policy.learn_secrets(), weak=False)
        signals.alerts_tested.connect(_keep_alert_test)
        # Whoever can add a django-q2 schedule can run any function, and a group can grant any permission.
        for model in [model for model in admin.site._registry if model._meta.app_label in ("auth", "django_q")]:
            admin.site.unregister(model)
        admin.site.register(User, UserAdmin)
        admin.site.register(AccessAttempt, LockoutAdmin)
        admin.site.register(ApiToken, TokenAdmin)
