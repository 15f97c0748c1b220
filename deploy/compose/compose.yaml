# OXCART_TOKEN=$(openssl rand -hex 24) docker compose -f deploy/compose/compose.yaml up
name: shop

x-app: &app
  build:
    context: ../..
    dockerfile: deploy/compose/Dockerfile
  init: true
  restart: unless-stopped
  depends_on:
    redis:
      condition: service_healthy

services:
  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    restart: unless-stopped
    volumes: [redis:/data]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  worker:
    <<: *app
    command: [oxcart, worker, "shop:app", --grace=25, --log-format=json]
    environment:
      REDIS_URL: redis://redis:6379/0
    stop_grace_period: 35s
    healthcheck:
      test: [CMD, oxcart, health, "shop:app"]
      interval: 30s
      timeout: 15s
      start_period: 30s

  dashboard:
    <<: *app
    command: [oxcart, serve, "shop:app", --host=0.0.0.0]
    environment:
      REDIS_URL: redis://redis:6379/0
      OXCART_TOKEN: ${OXCART_TOKEN:?set it to 16 or more random characters}
    ports: ["127.0.0.1:8400:8400"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://localhost:8400/readyz')"]
      interval: 30s

volumes:
  redis:
