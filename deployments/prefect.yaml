# For teams that deploy with Prefect's own command:
#
#   export SHARDMILL_NAME=photos SHARDMILL_SOURCE=/data/photos SHARDMILL_STORE=s3://bucket/shardmill
#   prefect deploy --prefect-file deployments/prefect.yaml --all
#
# Workers need Shardmill installed. Each run starts in a temporary folder, so paths must be absolute.
# This file can only keep the runs of one deployment from overlapping; `shardmill deploy` does so for all five.
name: shardmill
pull: []

definitions:
  shared: &shared
    name: "{{ $SHARDMILL_NAME }}"
    tags: [shardmill]
    concurrency_limit:
      limit: 1
      collision_strategy: ENQUEUE
      grace_period_seconds: 1800  # How long a job may take to start, such as to pull its image, and keep its place.
    parameters:
      config:  # Any of the settings in docs/settings.md.
        name: "{{ $SHARDMILL_NAME }}"
        store: "{{ $SHARDMILL_STORE }}"
        source:
          uri: "{{ $SHARDMILL_SOURCE }}"
    work_pool:
      name: shardmill
      job_variables:
        env:
          PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"

deployments:
  - <<: *shared
    entrypoint: shardmill.flows.ingest
  - <<: *shared
    entrypoint: shardmill.flows.train
  - <<: *shared
    entrypoint: shardmill.flows.pipeline
  - <<: *shared
    entrypoint: shardmill.flows.tune
  - <<: *shared
    entrypoint: shardmill.flows.retrain
    schedules:
      - cron: "0 3 * * *"
        timezone: UTC
    triggers:
      - type: event
        expect: [shardmill.data.arrived]
        match:
          prefect.resource.id: "shardmill.dataset.{{ $SHARDMILL_NAME }}"
