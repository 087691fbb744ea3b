# A Prefect server, a worker and MinIO on one machine. From the folder with your config and your own modules:
#
#   export COMPOSE_FILE=/path/to/shardmill/deployments/compose.yaml MINIO_PASSWORD=choose-a-long-one
#   docker compose up --build --detach
#   docker compose run --rm worker shardmill deploy shardmill.toml
#
# The dashboard is at http://127.0.0.1:4200, and S3 at http://127.0.0.1:9000, with the buckets data and shardmill.
name: shardmill

services:
  prefect:
    image: &image shardmill:local
    pull_policy: never
    build:
      context: ..
      dockerfile: deployments/Dockerfile
      args:
        EXTRAS: ${SHARDMILL_EXTRAS:-}
    # Prefect's server, which also opens the reports in the store and keeps its leases through a restart.
    command: [shardmill, ui, --host, 0.0.0.0, --port, "4200"]
    init: true
    environment: &s3
      AWS_ENDPOINT_URL: http://minio:9000
      AWS_ACCESS_KEY_ID: &user shardmill
      AWS_SECRET_ACCESS_KEY: &password ${MINIO_PASSWORD:?choose a password of eight characters or more}
      AWS_DEFAULT_REGION: us-east-1
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["prefect:/home/shardmill/.prefect"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      start_period: 120s
    restart: unless-stopped

  minio:
    image: ${MINIO_IMAGE:-minio/minio}
    # A folder at the top of its disk is a bucket.
    entrypoint: [sh, -c, "mkdir -p /data/data /data/shardmill && exec minio server /data"]
    environment:
      MINIO_ROOT_USER: *user
      MINIO_ROOT_PASSWORD: *password
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["minio:/data"]
    restart: unless-stopped

  worker:
    image: *image
    pull_policy: never
    command: [prefect, worker, start, --pool, shardmill, --type, process]
    init: true
    environment:
      <<: *s3
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_UI_URL: http://127.0.0.1:4200
      SHARDMILL_STORE: s3://shardmill/store
    volumes:
      - ${SHARDMILL_PROJECT:-${PWD}}:/app:ro
      - cache:/home/shardmill/.cache
    depends_on:
      prefect: {condition: service_healthy}
      minio: {condition: service_started}
    restart: unless-stopped

volumes:
  prefect:
  minio:
  cache:
