"""The product's settings, cut off from whatever account the developer's environment or `.env` names.

TEST_DATABASE_URL, a PostgreSQL URL whose user may create databases, moves the tests off SQLite.
"""

import atexit
import os
import shutil
import tempfile

from fleetwarden.config.variables import NAMES

for name in NAMES:
    os.environ.pop(name, None)
os.environ["ENV_FILE"] = os.devnull
os.environ["VAST_URL"] = os.environ["OPENAI_BASE_URL"] = "http://127.0.0.1:9"
os.environ["DATABASE_URL"] = os.environ.get("TEST_DATABASE_URL", "")
os.environ["DATA_DIR"] = tempfile.mkdtemp(prefix="fleetwarden-tests-")
atexit.register(shutil.rmtree, os.environ["DATA_DIR"], ignore_errors=True)

from fleetwarden.settings import *  # noqa: E402, F403
from fleetwarden.settings import DATA_DIR, DATABASES  # noqa: E402

# Processes that a test starts get a database only from that test.
if os.environ.pop("DATABASE_URL"):
    DATABASES["default"] |= {"CONN_MAX_AGE": 0, "TEST": {"NAME": f"test_fleetwarden_{os.getpid()}"}}
else:
    # A file, because threads that share a database in memory fail on each other's locks instead of waiting.
    DATABASES["default"]["TEST"] = {"NAME": str(DATA_DIR / "test.sqlite3")}
    DATABASES["default"]["OPTIONS"]["init_command"] = "PRAGMA synchronous=OFF"

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # or each test client would first list every static file
