import os
from pathlib import Path
from typing import Any

BASE_DIR = Path(__file__).resolve().parent.parent

VAST_API_KEY = os.environ.get("VAST_API_KEY", "")
VAST_URL = os.environ.get("VAST_URL", "https://console.vast.ai")
SANDBOX = not VAST_API_KEY
DEMAND_URL = os.environ.get("DEMAND_URL", "")
LLM_MODEL = os.environ.get("LLM_MODEL", "")
OPENAI_BASE_URL = os.environ.get("OPENAI_BASE_URL", "")
OPENAI_API_KEY = os.environ.get("OPENAI_API_KEY", "")
LLM_EXTRA_BODY: dict[str, Any] = {}
DATA_DIR = Path(os.environ.get("DATA_DIR", "data")).resolve()
DATA_DIR.mkdir(parents=True, exist_ok=True, mode=0o700)
PUBLIC_URL = os.environ.get("PUBLIC_URL", "")
ALERT_URLS: list[str] = []
HEARTBEAT_URL = ""

SECRET_KEY = os.environ.get("SECRET_KEY", "development")
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "fleetwarden.urls"
USE_TZ = True
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
STATIC_URL = "/static/"
LOGIN_URL = "admin:login"

INSTALLED_APPS = [
    "fleetwarden",
    "agent",
    "fleet",
    "conversation",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_htmx",
    "django_q",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [BASE_DIR / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": DATA_DIR / ("sandbox.sqlite3" if SANDBOX else "live.sqlite3"),
        "OPTIONS": {"transaction_mode": "IMMEDIATE", "timeout": 20},
    }
}
Q_CLUSTER = {"name": "fleetwarden", "orm": "default", "workers": 3, "timeout": 270, "retry": 900, "catch_up": False}
