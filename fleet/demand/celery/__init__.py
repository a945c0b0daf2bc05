"""Demand from Celery, on Redis or RabbitMQ.

Celery's own client would unpack whatever a rented host sends it, of any size. So `control` speaks the workers'
remote-control protocol itself, in JSON only, over the broker's plain driver.
"""

from fleet.demand.celery.source import CelerySource as CelerySource
