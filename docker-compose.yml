# Put METAVMC_TOKEN and POSTGRES_PASSWORD in .env, then: docker compose up --build
# Other settings go in settings.env. More workers: --scale worker=3.
# One worker for each of two GPUs as well: --profile gpu --scale gpu-worker=2. See docs/deployment.md.
name: metavmc

x-metavmc: &metavmc
  build: {context: ., target: cpu}
  init: true
  restart: unless-stopped
  # Time for a running job to save its checkpoint and go back to the queue.
  stop_grace_period: 60s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  env_file: [{path: settings.env, required: false}]
  environment: &connections
    METAVMC_DATABASE_URL: postgresql://metavmc@postgres/metavmc
    METAVMC_BROKER_URL: redis://redis:6379/0
    # Apart from the URL, so that it may hold any character.
    PGPASSWORD: ${POSTGRES_PASSWORD:?put a password in .env, as docs/deployment.md shows}
  networks: [backend]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-health: &health
  interval: 10s
  timeout: 5s
  retries: 5
  start_period: 60s
  start_interval: 1s

x-worker: &worker
  <<: *metavmc
  command: [worker, --device, cpu]
  volumes: ["kernels:/cache"]
  healthcheck:
    <<: *health
    interval: 30s
    timeout: 20s
    start_interval: 5s
    test: [CMD, metavmc, worker, --check]

services:
  api:
    <<: *metavmc
    command: [serve, --host, 0.0.0.0, --port, "8765", --workers, "0"]
    environment:
      <<: *connections
      METAVMC_TOKEN: ${METAVMC_TOKEN:?put a token in .env, as docs/deployment.md shows}
    ports: ["${METAVMC_PUBLISH:-127.0.0.1:8765}:8765"]
    networks: [backend, default]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8765/readyz', trust_env=False).raise_for_status()"]

  worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build: {context: ., target: gpu}
    # Each takes the first GPU that is free, by a lock in the volume that they share.
    command: [worker, --device, cuda]
    volumes: ["kernels:/cache", "gpu-locks:/data"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    shm_size: 256m
    # Each worker holds a few connections, and the API up to 24.
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: metavmc
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put a password in .env, as docs/deployment.md shows}
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [backend]
    healthcheck:
      <<: *health
      # Over TCP: the server that sets up a new database listens on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, metavmc]

  redis:
    image: redis:7-bookworm
    restart: unless-stopped
    # A message only wakes a worker, so the broker has nothing to keep.
    command: [redis-server, --save, "", --appendonly, "no"]
    networks: [backend]
    healthcheck:
      <<: *health
      test: [CMD, redis-cli, ping]

networks:
  backend: {internal: true}

volumes:
  database:
  gpu-locks:
  kernels:
