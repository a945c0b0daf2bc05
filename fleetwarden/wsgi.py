"""For a WSGI server other than the one in `serve`."""

import os

from django.core.wsgi import get_wsgi_application
from django.db import connections

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "fleetwarden.settings")
application = get_wsgi_application()

from fleetwarden import database  # noqa: E402 (it needs the apps loaded)

database.make_ready()
database.check_secret_key()
connections.close_all()  # the server may fork next
