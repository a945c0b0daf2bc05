"""docs/settings.md describes each variable."""

from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from fleetwarden.config import data_dir, env_file, postgres, variables

PACKAGE_DIR = Path(__file__).resolve().parent
BASE_DIR = PACKAGE_DIR.parent
IN_CHECKOUT = (BASE_DIR / "manage.py").exists()
MANUAL_DIR = (BASE_DIR if IN_CHECKOUT else PACKAGE_DIR) / "docs"
PROGRAM = "./run" if IN_CHECKOUT else "fleetwarden"  # how messages spell a command

# The environment

ENV_FILE = variables.path("ENV_FILE", (BASE_DIR if IN_CHECKOUT else Path()) / ".env")
if variables.text("ENV_FILE") and not ENV_FILE.exists():
    raise ImproperlyConfigured(f"ENV_FILE names {ENV_FILE}, which doesn't exist.")
env_file.load(ENV_FILE)

VAST_API_KEY = variables.key("VAST_API_KEY")
VAST_URL = variables.base_url("VAST_URL", without="/api/v0") or "https://console.vast.ai"
SANDBOX = not VAST_API_KEY
DEMAND_URL = variables.demand_url("DEMAND_URL")
if VAST_API_KEY and not DEMAND_URL:
    raise ImproperlyConfigured(
        "VAST_API_KEY is set but DEMAND_URL isn't, and real GPUs are never rented for a simulated queue. "
        "Set DEMAND_URL, or remove the key to use the sandbox."
    )
DEMAND_QUERY = variables.text("DEMAND_QUERY")
POOL_QUEUES = variables.pool_queues()
LLM_MODEL = variables.text("LLM_MODEL")
OPENAI_BASE_URL = variables.base_url("OPENAI_BASE_URL", without="/chat/completions")
OPENAI_API_KEY = variables.key("OPENAI_API_KEY")
LLM_EXTRA_BODY = variables.json_object("LLM_EXTRA_BODY")
LLM_RUN_SECONDS = variables.seconds("LLM_RUN_SECONDS", 190)
LLM_CALL_SECONDS = variables.seconds("LLM_CALL_SECONDS", 120)
PUBLIC_URL = variables.origin("PUBLIC_URL")
ALERT_URLS = variables.url_list("ALERT_URLS")
HEARTBEAT_URL = variables.http_url("HEARTBEAT_URL")

# Data

DATA_DIR = variables.path("DATA_DIR", BASE_DIR / "data" if IN_CHECKOUT else Path("~/.local/share/fleetwarden"))
data_dir.create(DATA_DIR)
SECRET_KEY = variables.text("SECRET_KEY") or data_dir.secret_key(DATA_DIR)
if variables.text("DATABASE_URL"):
    DATABASES = {"default": postgres.django_database("DATABASE_URL", variables.text("DATABASE_URL"))}
else:
    DATABASES = {"default": data_dir.sqlite_database(DATA_DIR / ("sandbox.sqlite3" if SANDBOX else "live.sqlite3"))}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
USE_TZ = True
TIME_ZONE = "UTC"

# The site

INSTALLED_APPS = [
    "fleetwarden",
    "agent",
    "fleet",
    "conversation",
    "fleetwarden.apps.AdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "axes",
    "django_htmx",
    "django_q",
    "ninja",  # serves the API's reference page without a CDN
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "fleetwarden.middleware.content_security_policy",
    "fleetwarden.api.errors.as_json",
    "fleetwarden.middleware.refuse_unfit_requests",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "fleetwarden.middleware.learn_worker_secrets",
    "fleetwarden.middleware.time_zone",
    "fleetwarden.middleware.in_pool",
    "fleetwarden.middleware.return_after_login",
    "axes.middleware.AxesMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [(BASE_DIR if IN_CHECKOUT else PACKAGE_DIR) / "templates"],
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
ROOT_URLCONF = "fleetwarden.urls"
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True  # so that there is no collectstatic step
LOGIN_URL = LOGOUT_REDIRECT_URL = "admin:login"
LOGIN_REDIRECT_URL = "admin:index"

# Security

ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]"]
if PUBLIC_URL:
    ALLOWED_HOSTS.append(urlsplit(PUBLIC_URL).netloc.removesuffix(f":{urlsplit(PUBLIC_URL).port}"))
    CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
if PUBLIC_URL.startswith("https://"):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")  # `serve` drops it unless the proxy sent it
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_SSL_HOST = urlsplit(PUBLIC_URL).netloc
    SECURE_REDIRECT_EXEMPT = [r"^healthz/?$", r"^metrics/?$"]  # monitors ask each server directly
    SECURE_HSTS_SECONDS = 30 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
DATA_UPLOAD_MAX_MEMORY_SIZE = 1024 * 1024

AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]  # so that a stranger can't lock the operator out
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_RESET_ON_SUCCESS = True
AXES_DISABLE_ACCESS_LOG = True
AXES_ENABLE_ADMIN = False
AXES_LOCKOUT_TEMPLATE = "admin/locked_out.html"

# Background work

TASK_SECONDS = max(LLM_RUN_SECONDS, 190) + 80  # the rest is for applying the plan once the model has had its time
Q_CLUSTER = {
    "name": "fleetwarden",
    "orm": "default",
    "workers": 4,  # tasks that wait for the model hold leases, so some are always free for the watch
    "recycle": 1,  # a worker that has done a task holds tens of megabytes, and a fresh fork almost none
    "queue_limit": 1,  # a task that is fetched ahead is out of other clusters' reach
    "timeout": TASK_SECONDS,
    "retry": TASK_SECONDS
    + 630,  # past the time-out and any wait in the queue, or a running task would be started again
    "max_attempts": 1,
    "ack_failures": True,
    "catch_up": False,
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"redacting": {"()": "fleetwarden.logs.RedactingFormatter"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "redacting"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"level": "ERROR"},  # its warnings are a line for every 404
        "waitress.queue": {"level": "ERROR"},
        **{package: {"level": "INFO"} for package in ("fleetwarden", "agent", "fleet", "conversation")},
    },
}
