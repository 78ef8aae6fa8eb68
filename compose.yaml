# A cluster on one machine. See docs/deploying.md.
#
#   covey keygen --compose >> .env
#   echo COVEY_PROJECT=/the/folder/with/covey.toml >> .env     # and your providers' keys
#   docker compose up --build --wait
name: covey

x-covey: &covey
  build:
    context: .
    dockerfile: deploy/Dockerfile
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging:
    driver: local # It rotates.
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

x-project: &project
  env_file: .env
  volumes:
    - type: bind
      source: ${COVEY_PROJECT:?name the folder that holds covey.toml and your tools}
      target: /app
      read_only: true
      bind: { create_host_path: false }

x-servers: &servers
  COVEY_DATABASE_URL: postgresql://covey:${POSTGRES_PASSWORD:?run covey keygen --compose}@postgres:5432/covey
  COVEY_REDIS_URL: redis://:${REDIS_PASSWORD:?run covey keygen --compose}@redis:6379/0

x-vault: &vault
  COVEY_SECRET_KEY: ${COVEY_SECRET_KEY:?run covey keygen --compose}
  COVEY_PUBLIC_URL: ${COVEY_PUBLIC_URL:-http://127.0.0.1:8700}

x-checks: &checks
  interval: 10s
  timeout: 8s
  retries: 3
  start_period: 60s

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: covey
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run covey keygen --compose}
    command: [postgres, -c, max_connections=300] # A Covey process takes up to 7.
    shm_size: 256mb
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      <<: *checks
      # Over TCP: the server that sets a new volume up answers on the socket, and then stops.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, covey]

  redis:
    image: redis:7
    # Nothing is saved, since Redis never holds the only copy of anything.
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?run covey keygen --compose}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run covey keygen --compose}
    restart: unless-stopped
    healthcheck:
      <<: *checks
      test: [CMD, redis-cli, -e, -p, "6379", ping]

  migrate:
    <<: *covey
    command: [migrate]
    environment: *servers
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }

  api:
    <<: [*covey, *project]
    command: [api, --host, 0.0.0.0, --port, "8700"]
    environment:
      <<: [*servers, *vault]
      COVEY_API_KEY: ${COVEY_API_KEY:?run covey keygen --compose}
    ports: ["127.0.0.1:8700:8700"]
    stop_grace_period: 20s
    healthcheck:
      <<: *checks
      test: [CMD, covey, health, "http://127.0.0.1:8700/readyz"]

  worker:
    <<: [*covey, *project]
    command: [worker, --queues, "${COVEY_QUEUES:-default}", --drain-timeout, "120", --health-port, "8701"]
    environment:
      <<: [*servers, *vault]
      # Tools run here, and have no use for these.
      COVEY_API_KEY: ""
      COVEY_METRICS_KEY: ""
    deploy:
      replicas: ${COVEY_WORKERS:-2}
    stop_grace_period: 140s # The drain timeout, and 20 s to hand the runs back and close.
    healthcheck:
      <<: *checks
      test: [CMD, covey, health, "http://127.0.0.1:8701/readyz"]

  flower:
    <<: *covey
    command: [flower, --host, 0.0.0.0, --port, "5555"]
    environment:
      <<: *servers
      COVEY_API_KEY: ${COVEY_API_KEY:?run covey keygen --compose}
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      <<: *checks
      test: [CMD, covey, health, "http://127.0.0.1:5555/healthcheck"]

volumes:
  postgres:
