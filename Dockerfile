# The server. compose.yaml runs it behind TLS, and docs/operations.md has the steps.
FROM python:3.11-slim AS build
WORKDIR /source
RUN python3 -m venv /opt/fleetwarden
# The libraries come first, so that a change to the code doesn't fetch them again.
COPY requirements.txt .
RUN /opt/fleetwarden/bin/pip install --no-cache-dir --requirement requirements.txt
COPY . .
RUN /opt/fleetwarden/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11-slim
# curl is for the health check, ssh-keygen for `tunnel`, and pg_dump for backups of PostgreSQL.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl openssh-client postgresql-client \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --home-dir /data --no-create-home fleetwarden \
    && install --directory --owner fleetwarden --mode 700 /data
COPY --from=build /opt/fleetwarden /opt/fleetwarden

ENV PATH=/opt/fleetwarden/bin:$PATH DATA_DIR=/data PYTHONUNBUFFERED=1
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=60s --timeout=10s --start-period=3m \
    CMD ["curl", "--fail-with-body", "--silent", "--show-error", "--noproxy", "*", "http://127.0.0.1:8000/healthz"]
ENTRYPOINT ["fleetwarden"]
CMD ["serve", "--host", "0.0.0.0"]
