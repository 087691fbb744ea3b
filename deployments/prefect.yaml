# For teams that deploy with Prefect's own command:
#
#   export SHARDMILL_SOURCE=/data/photos SHARDMILL_STORE=s3://bucket/shardmill
#   prefect deploy --prefect-file deployments/prefect.yaml --all
#
# Workers need Shardmill installed. Each run starts in a temporary folder, so paths must be absolute.
name: shardmill
pull: []

deployments:
  - name: shardmill
    entrypoint: shardmill.flows.retrain
    tags: [shardmill]
    concurrency_limit: 1
    parameters:
      config:  # Any of the settings in docs/settings.md.
        store: "{{ $SHARDMILL_STORE }}"
        source:
          uri: "{{ $SHARDMILL_SOURCE }}"
    schedules:
      - cron: "0 3 * * *"
        timezone: UTC
    triggers:
      - type: event
        expect: [shardmill.data.arrived]
        match:
          prefect.resource.id: shardmill.dataset.shardmill
    work_pool:
      name: shardmill
      job_variables:
        env:
          PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"
