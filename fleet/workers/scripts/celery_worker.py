from celery.bootsteps import StartStopStep
from celery.signals import celeryd_after_setup, worker_init


# Remote control answers in the format of the app's tasks, and the server reads only JSON.
@celeryd_after_setup.connect
def answer_in_json(instance, **kwargs):
    mailbox = instance.app.control.mailbox
    mailbox.serializer, mailbox.accept = "json", [*mailbox.accept, "json"]


# A thread that ends its task doesn't wake the worker's loop, so the GPU would idle for up to a second.
class StayAwake(StartStopStep):
    def start(self, consumer):
        consumer.timer.call_repeatedly(0.05, lambda: None)


@worker_init.connect
def stay_awake(sender, **kwargs):
    sender.app.steps["consumer"].add(StayAwake)
