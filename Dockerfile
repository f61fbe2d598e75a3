FROM python:3.13-slim-trixie AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY pyproject.toml uv.lock README.md LICENSE ./
COPY src src
RUN UV_PROJECT_ENVIRONMENT=/opt/cabida uv sync --frozen --no-dev --no-editable --compile-bytecode \
    --extra postgres --extra redis --extra offline

FROM python:3.13-slim-trixie
# pg_dump, for `cabida ledger backup`.
RUN apt-get update && apt-get install -y --no-install-recommends postgresql-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/cabida cabida
COPY --from=build /opt/cabida /opt/cabida
ENV PATH=/opt/cabida/bin:$PATH CABIDA_CONFIG=/etc/cabida/cabida.yaml
USER 10001
WORKDIR /var/lib/cabida
# Records wait here while the database is down, beside the tokenizers that were downloaded.
VOLUME /var/lib/cabida
EXPOSE 4141
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import http.client, sys; c = http.client.HTTPConnection('127.0.0.1', 4141); c.request('GET', '/ready'); sys.exit(c.getresponse().status != 200)"]
CMD ["cabida", "serve", "--host", "0.0.0.0"]
