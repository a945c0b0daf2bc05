from importlib import import_module

from django.apps import AppConfig

from fleet import clock

LOADED_AT = clock.now()  # as near to the start of the process as we can portably tell


class AgentConfig(AppConfig):
    name = "agent"

    def ready(self) -> None:
        import_module("agent.operations")
        import_module("agent.receivers")
