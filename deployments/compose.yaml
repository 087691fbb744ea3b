# A Prefect server, a worker and an S3 server on one machine. From the folder with your config and your own modules:
#
#   export COMPOSE_FILE=/path/to/shardmill/deployments/compose.yaml S3_PASSWORD=choose-a-long-one
#   docker compose up --build --detach
#   docker compose run --rm worker shardmill deploy shardmill.toml
#
# The dashboard is at http://127.0.0.1:4200, and S3 at http://127.0.0.1:9000, with the buckets data and shardmill.
# Once there is a model, this serves it at http://127.0.0.1:8000:
#
#   export SHARDMILL_MODEL=photos SHARDMILL_API_TOKEN=choose-another
#   docker compose --profile api up --detach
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
      AWS_ENDPOINT_URL: http://s3:9000
      AWS_ACCESS_KEY_ID: &user shardmill
      AWS_SECRET_ACCESS_KEY: &password ${S3_PASSWORD:?choose a password of eight characters or more}
      AWS_DEFAULT_REGION: us-east-1
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["prefect:/home/shardmill/.prefect"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      start_period: 120s
    restart: unless-stopped

  s3:
    image: ${S3_IMAGE:-chrislusf/seaweedfs:4.18}
    # Only S3 asks for a password, so the servers behind it listen inside the container alone.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -volume.max=0
      - -master.volumeSizeLimitMB=256
      - -master.telemetry=false
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=9000
      - -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: *user
      AWS_SECRET_ACCESS_KEY: *password
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["s3:/data"]
    # It is healthy once it has both buckets, and makes one that is missing.
    healthcheck:
      test:
        - CMD-SHELL
        - >-
          s3() { curl --fail --silent --aws-sigv4 aws:amz:us-east-1:s3 --user "$$AWS_ACCESS_KEY_ID:$$AWS_SECRET_ACCESS_KEY" "$$@"; };
          for bucket in data shardmill; do
          s3 --head http://127.0.0.1:9000/$$bucket || s3 --request PUT http://127.0.0.1:9000/$$bucket || exit 1;
          done
      interval: 5s
      start_period: 120s
    restart: unless-stopped

  worker:
    image: *image
    pull_policy: never
    command: [prefect, worker, start, --pool, shardmill, --type, process]
    init: true
    environment: &worker
      <<: *s3
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_UI_URL: http://127.0.0.1:4200
      SHARDMILL_STORE: s3://shardmill/store
    volumes: &project
      - ${SHARDMILL_PROJECT:-${PWD}}:/app:ro
      - cache:/home/shardmill/.cache
    depends_on:
      prefect: {condition: service_healthy}
      s3: {condition: service_healthy}
    restart: unless-stopped

  api:
    profiles: [api]
    image: *image
    pull_policy: never
    command: [shardmill, api, "${SHARDMILL_MODEL:-}", --host, 0.0.0.0, --port, "8000"]
    init: true
    environment:
      <<: *worker
      SHARDMILL_API_TOKEN:  # As in your shell. Unset there, it is unset here.
    ports: ["127.0.0.1:8000:8000"]
    volumes: *project
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
      interval: 5s
      start_period: 120s
    depends_on:
      s3: {condition: service_healthy}
    restart: unless-stopped

volumes:
  prefect:
  s3:
  cache:
