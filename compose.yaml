# A gateway with PostgreSQL and Valkey. docs/deployment.md says what goes in .env.
services:
  cabida:
    build: .
    env_file: .env
    environment:
      CABIDA_ADMIN_KEY: ${CABIDA_ADMIN_KEY:?Set it in .env}
      CABIDA_LEDGER: postgresql://cabida@postgres/cabida
      CABIDA_REDIS: redis://valkey:6379/0
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    # It speaks plain HTTP, so others should reach it through a TLS proxy.
    ports: ["127.0.0.1:4141:4141"]
    volumes:
      # The folder, since a mounted file goes stale when an editor replaces it.
      - ./deploy:/etc/cabida:ro
      - gateway:/var/lib/cabida
    depends_on:
      postgres: {condition: service_healthy}
      valkey: {condition: service_healthy}
    # Longer than limits.drain_timeout.
    stop_grace_period: 40s
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: cabida
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    volumes: ["ledger:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, cabida]
      interval: 2s
      retries: 30
    restart: unless-stopped

  valkey:
    image: valkey/valkey:8
    # Budgets are restored from the ledger, so it need keep nothing.
    command: [valkey-server, --save, ""]
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  gateway:
  ledger:
