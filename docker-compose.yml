# docker compose up --detach --scale worker=4
#
# As shipped, only this machine can reach the API, and only these containers can reach Redis.
# Before you publish the port more widely, set RECALLWATCH_TOKEN and remove RECALLWATCH_ALLOW_OPEN.

x-environment: &environment
  RECALLWATCH_REDIS_URL: redis://redis:6379
  RECALLWATCH_LOG_FORMAT: json
  RECALLWATCH_NOTIFY: ${RECALLWATCH_NOTIFY:-}
  RECALLWATCH_NOTIFY_SECRET: ${RECALLWATCH_NOTIFY_SECRET:-}
  RECALLWATCH_PUBLIC_URL: ${RECALLWATCH_PUBLIC_URL:-}

x-recallwatch: &recallwatch
  build: .
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  networks: [default, store]
  depends_on:
    redis:
      condition: service_healthy

services:
  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --rdbcompression, "no", --maxmemory-policy, noeviction, --save, ""]
    restart: unless-stopped
    networks: [store]
    volumes: ["redis-data:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, dbsize] # refused until the data is loaded
      interval: 2s
      start_period: 10m

  api:
    <<: *recallwatch
    command: [api]
    environment:
      <<: *environment
      RECALLWATCH_HOST: 0.0.0.0
      RECALLWATCH_TOKEN: ${RECALLWATCH_TOKEN:-}
      RECALLWATCH_ALLOW_OPEN: "true"
      RECALLWATCH_ALLOWED_HOSTS: api # and localhost; a web page that points its own name at this machine is refused
    ports: ["127.0.0.1:${RECALLWATCH_HTTP_PORT:-8000}:8000"]
    healthcheck: # also fails when no worker is alive
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/readyz', timeout=4)"]
      interval: 5s
      timeout: 5s
      start_period: 30s

  worker:
    <<: *recallwatch
    command: [worker]
    environment:
      <<: *environment
      RECALLWATCH_HEARTBEAT_FILE: /tmp/heartbeat
    healthcheck:
      test: [CMD, python, -c, "import os, time; assert time.time() - os.stat('/tmp/heartbeat').st_mtime < 15"]
      interval: 5s
      timeout: 5s
      start_period: 30s

networks:
  store:
    internal: true

volumes:
  redis-data:
