# Alerts on the service itself. Those on devices' readings are in its results. The first rule needs the job `tidemill`.

groups:
  - name: tidemill
    rules:
      - alert: TidemillDown
        expr: up{job="tidemill"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Prometheus cannot scrape Tidemill."}

      - alert: TidemillNotReady
        expr: tidemill_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Tidemill is not ready; /readyz says why."}

      - alert: TidemillReloadFailed
        # In a rolling restart, a pod refuses the new file until its turn comes.
        expr: tidemill_last_reload_successful == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Tidemill refused its changed configuration, and runs with the old one; the log says why."}

      - alert: TidemillDiskRefusesSamples
        expr: tidemill_storage_refusing == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The disk of data_dir is full or failing."}

      - alert: TidemillNoSamples
        # A model that has never had a sample is not missed.
        expr: increase(tidemill_samples_received_total[1h]) == 0 and tidemill_samples_received_total > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The model has had no sample for an hour."}

      - alert: TidemillSamplesRefused
        expr: |
          sum without (outcome) (rate(tidemill_samples_total{outcome=~"rejected|late"}[10m]))
            / sum without (outcome) (rate(tidemill_samples_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Over a tenth of the samples are rejected or late."}

      - alert: TidemillSamplesLost
        expr: |
          increase(tidemill_samples_total{outcome="dropped"}[10m]) > 0
            or increase(tidemill_journal_lost_total[10m]) > 0
            or (tidemill_journal_lost_total > 0 and ignoring (model) tidemill_uptime_seconds < 600)
        labels: {severity: warning}
        annotations: {summary: "Samples were dropped under overload, or lost from the journal or from NATS."}

      - alert: TidemillOutOfMemoryForDevices
        expr: increase(tidemill_refused_for_memory_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "New devices are refused; raise max_memory, or the container's memory limit."}

      - alert: TidemillResultsDropped
        expr: |
          increase(tidemill_mqtt_outbox_dropped_total[10m]) > 0
            or increase(tidemill_mqtt_refused_total[10m]) > 0
            or increase(tidemill_nats_publish_failures_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "The broker did not take all results."}

      - alert: TidemillSessionLost
        expr: |
          increase(tidemill_mqtt_sessions_lost_total[10m]) > 0
            or (tidemill_mqtt_sessions_lost_total > 0 and tidemill_uptime_seconds < 600)
        labels: {severity: warning}
        annotations: {summary: "The broker lost the session, and with it the samples that came while the service was away."}

      - alert: TidemillIncidentsUndelivered
        # Every worker of a cluster gives the same figures. Send this one another way than the incidents go.
        expr: |
          max without (instance, pod) (tidemill_incident_waiting_seconds) > 300
            or max without (instance, pod) (tidemill_incident_store_failing) == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Incidents are not reaching a receiver, or their store; tidemill status says why."}

      - alert: TidemillIncidentsLost
        expr: |
          increase(tidemill_incident_records_lost_total[10m]) > 0
            or increase(tidemill_incidents_dropped_total[10m]) > 0
            or increase(tidemill_alerts_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Incidents or alerts were given up before they were delivered; the log says why."}

      - alert: TidemillSinkBehind
        expr: |
          tidemill_sink_waiting_seconds > 300
            or tidemill_sink_backlog_bytes > 0.75 * tidemill_sink_max_backlog_bytes
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "A database is away or too slow, and its rows gather on disk; tidemill status says why."}

      - alert: TidemillSinkRowsLost
        expr: increase(tidemill_sink_rows_lost_total[10m]) > 0 or increase(tidemill_sink_rows_refused_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Rows were given up before a database had them; the log says why."}

      - alert: TidemillFallingBehind
        expr: tidemill_backlog_messages > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Samples come faster than they are answered; tidemill profile names the bottleneck."}

      - alert: TidemillNatsDisconnected
        expr: tidemill_nats_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "A worker has no connection to NATS."}

      - alert: TidemillPartitionsUnread
        # Only its owner reports a partition, so one with no owner has no lag to alert on.
        expr: |
          sum by (job, namespace, service, model) (tidemill_partitions_owned)
            < max by (job, namespace, service, model) (tidemill_partitions)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No worker reads some of the model's partitions; their samples wait in NATS."}

      - alert: TidemillPartitionLagging
        # Some messages are always on their way.
        expr: tidemill_partition_lag > 1000
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A partition's samples come faster than its worker answers them."}

      - alert: TidemillCheckpointsFailing
        expr: increase(tidemill_checkpoint_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "A checkpoint could not be written; the log says why."}

      - alert: TidemillNoRoomForLabels
        expr: increase(tidemill_waiting_overflow_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Samples are let go before their labels are due; the log says what max_waiting needs."}

      - alert: TidemillWorseThanBaseline
        expr: tidemill_mae_ratio > 1.1 or tidemill_error_ratio > 1.1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The model has done worse than its baseline for an hour."}

      - alert: TidemillDrift
        expr: increase(tidemill_drifts_total[30m]) > 0
        labels: {severity: info}
        annotations: {summary: "The loss has risen well above its usual level."}
