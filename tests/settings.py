"""The product's settings, cut off from whatever account the developer's environment names."""

import os
import tempfile

for name in ("VAST_API_KEY", "DEMAND_URL", "LLM_MODEL", "OPENAI_API_KEY", "ALERT_URLS", "HEARTBEAT_URL", "PUBLIC_URL"):
    os.environ[name] = ""
os.environ["VAST_URL"] = os.environ["OPENAI_BASE_URL"] = "http://127.0.0.1:9"
os.environ["DATA_DIR"] = tempfile.mkdtemp(prefix="fleetwarden-tests-")

from fleetwarden.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
