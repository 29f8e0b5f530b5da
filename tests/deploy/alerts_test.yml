# For `promtool test rules`. Each case has one time at which its rule is quiet, and one at which it fires.

rule_files: [../../deploy/prometheus/alerts.yml]

tests:
  - name: a service is missed after two minutes, and another job's target never
    interval: 1m
    input_series:
      - {series: 'up{job="tidemill"}', values: '1 0 1 0x10'}
      - {series: 'up{job="other"}', values: '0x13'}
    promql_expr_test:
      - {eval_time: 4m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 6m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillDown", job="tidemill"}', value: 1}]

  - name: a short spell of unreadiness passes
    interval: 1m
    input_series:
      - {series: 'tidemill_ready', values: '0x3 1 0x10'}
    promql_expr_test:
      - {eval_time: 9m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 11m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillNotReady"}', value: 1}]

  - name: a refused reload that is not mended
    interval: 1m
    input_series:
      - {series: 'tidemill_last_reload_successful', values: '0x5 1 0x15'}
    promql_expr_test:
      - {eval_time: 15m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 18m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillReloadFailed"}', value: 1}]

  - name: a full disk
    interval: 1m
    input_series:
      - {series: 'tidemill_storage_refusing{model="a"}', values: '0x2 1x5'}
    promql_expr_test:
      - {eval_time: 3m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 5m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillDiskRefusesSamples", model="a"}', value: 1}]

  - name: a model falls silent; one that never had a sample, or has one in 50 minutes, is not missed
    interval: 1m
    input_series:
      - {series: 'tidemill_samples_received_total{model="a"}', values: '0+5x10 50x90'}
      - {series: 'tidemill_samples_received_total{model="unused"}', values: '0x100'}
      - {series: 'tidemill_samples_received_total{model="slow"}', values: '1x49 2x49 3'}
    promql_expr_test:
      - {eval_time: 80m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 90m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillNoSamples", model="a"}', value: 1}]

  - name: rejections count by their share, and duplicates not at all
    interval: 1m
    input_series:
      - {series: 'tidemill_samples_total{model="a", outcome="accepted"}', values: '0+80x30'}
      - {series: 'tidemill_samples_total{model="a", outcome="rejected"}', values: '0+5x30'}
      - {series: 'tidemill_samples_total{model="a", outcome="late"}', values: '0+5x30'}
      - {series: 'tidemill_samples_total{model="b", outcome="accepted"}', values: '0+800x30'}
      - {series: 'tidemill_samples_total{model="b", outcome="rejected"}', values: '0+20x30'}
      - {series: 'tidemill_samples_total{model="b", outcome="duplicate"}', values: '0+800x30'}
    promql_expr_test:
      - {eval_time: 14m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 20m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillSamplesRefused", model="a"}', value: 1}]

  - name: samples are dropped; old drops do not count
    interval: 1m
    input_series:
      - {series: 'tidemill_samples_total{model="a", outcome="dropped"}', values: '7x10 9x5'}
    promql_expr_test:
      - {eval_time: 10m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 12m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillSamplesLost", model="a", outcome="dropped"}', value: 1}]

  - name: a loss in recovery is counted before the first scrape
    interval: 1m
    input_series:
      - {series: 'tidemill_journal_lost_total{model="a"}', values: '4x20'}
      - {series: 'tidemill_uptime_seconds', values: '5+60x20'}
    promql_expr_test:
      - {eval_time: 15m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 1m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillSamplesLost", model="a"}', value: 1}]

  - name: the journal loses a block during a backlog
    interval: 1m
    input_series:
      - {series: 'tidemill_journal_lost_total{model="a"}', values: '0x10 4x5'}
    promql_expr_test:
      - {eval_time: 10m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 12m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillSamplesLost", model="a"}', value: 1}]

  - name: new devices find no memory
    interval: 1m
    input_series:
      - {series: 'tidemill_refused_for_memory_total{model="a"}', values: '3x10 9x5'}
    promql_expr_test:
      - {eval_time: 10m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 12m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillOutOfMemoryForDevices", model="a"}', value: 1}]

  - name: the outbox overflows
    interval: 1m
    input_series:
      - {series: 'tidemill_mqtt_outbox_dropped_total', values: '3x10 90x5'}
    promql_expr_test:
      - {eval_time: 10m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 12m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillResultsDropped"}', value: 1}]

  - name: brokers refuse results, and lose sessions before and after a start
    interval: 1m
    input_series:
      - {series: 'tidemill_mqtt_refused_total{instance="a"}', values: '0x10 1x5'}
      - {series: 'tidemill_nats_publish_failures_total{instance="b"}', values: '0x10 1x5'}
      - {series: 'tidemill_mqtt_sessions_lost_total{instance="c"}', values: '1x10 2x5'}
      - {series: 'tidemill_mqtt_sessions_lost_total{instance="d"}', values: '_x11 1x4'}
      - {series: 'tidemill_uptime_seconds{instance="d"}', values: '_x11 30+60x4'}
    promql_expr_test:
      - {eval_time: 10m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 12m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="TidemillResultsDropped", instance="a"}', value: 1}
          - {labels: '{alertname="TidemillResultsDropped", instance="b"}', value: 1}
          - {labels: '{alertname="TidemillSessionLost", instance="c"}', value: 1}
          - {labels: '{alertname="TidemillSessionLost", instance="d"}', value: 1}

  - name: a burst passes, and a lasting backlog does not
    interval: 1m
    input_series:
      - {series: 'tidemill_backlog_messages{model="a"}', values: '900x8 0 900x20'}
    promql_expr_test:
      - {eval_time: 18m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 21m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillFallingBehind", model="a"}', value: 1}]

  - name: a checkpoint fails
    interval: 1m
    input_series:
      - {series: 'tidemill_checkpoint_failures_total{model="a"}', values: '0x10 1x5'}
    promql_expr_test:
      - {eval_time: 10m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 12m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillCheckpointsFailing", model="a"}', value: 1}]

  - name: samples are let go before their labels are due
    interval: 1m
    input_series:
      - {series: 'tidemill_waiting_overflow_total{model="a"}', values: '0x10 1+50x5'}
    promql_expr_test:
      - {eval_time: 10m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 12m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillNoRoomForLabels", model="a"}', value: 1}]

  - name: a model is worse than its baseline; one that only equals it is not
    interval: 1m
    input_series:
      - {series: 'tidemill_error_ratio{model="a"}', values: '1.3x70'}
      - {series: 'tidemill_error_ratio{model="b"}', values: '1.02x70'}
    promql_expr_test:
      - {eval_time: 55m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 65m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillWorseThanBaseline", model="a"}', value: 1}]

  - name: a forecast that beats the last value and loses to yesterday
    interval: 1m
    input_series:
      - {series: 'tidemill_error_ratio{model="a"}', values: '0.3x70'}
      - {series: 'tidemill_mae_ratio{model="a"}', values: '1.7x70'}
      - {series: 'tidemill_mae_ratio{model="b"}', values: '0.7x70'}
    promql_expr_test:
      - eval_time: 65m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillWorseThanBaseline", model="a"}', value: 1}]

  - name: a drift
    interval: 1m
    input_series:
      - {series: 'tidemill_drifts_total{model="a"}', values: '2x10 3x5'}
    promql_expr_test:
      - {eval_time: 10m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 12m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillDrift", model="a"}', value: 1}]

  - name: a worker loses NATS; a quick reconnection passes
    interval: 1m
    input_series:
      - {series: 'tidemill_nats_connected{instance="w0"}', values: '1 0 1 0x10'}
      - {series: 'tidemill_nats_connected{instance="w1"}', values: '1x13'}
    promql_expr_test:
      - {eval_time: 4m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 6m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillNatsDisconnected", instance="w0"}', value: 1}]

  - name: a worker dies for good; its restart passes, and another cluster with the same model does not hide it
    interval: 1m
    input_series:
      - {series: 'tidemill_partitions{service="x", instance="w0", model="a"}', values: '24x20'}
      - {series: 'tidemill_partitions_owned{service="x", instance="w0", model="a"}', values: '12x20'}
      - {series: 'tidemill_partitions{service="x", instance="w1", model="a"}', values: '24 stale _ 24x6 stale'}
      - {series: 'tidemill_partitions_owned{service="x", instance="w1", model="a"}', values: '12 stale _ 12x6 stale'}
      - {series: 'tidemill_partitions{service="y", instance="w2", model="a"}', values: '24x20'}
      - {series: 'tidemill_partitions_owned{service="y", instance="w2", model="a"}', values: '24x20'}
    promql_expr_test:
      - {eval_time: 3m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - {eval_time: 14m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 16m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillPartitionsUnread", service="x", model="a"}', value: 1}]

  - name: a partition lags; one that is only busy, or catches up after a burst, does not
    interval: 1m
    input_series:
      - {series: 'tidemill_partition_lag{model="a", partition="0"}', values: '0+2000x15'}
      - {series: 'tidemill_partition_lag{model="a", partition="1"}', values: '300x15'}
      - {series: 'tidemill_partition_lag{model="a", partition="2"}', values: '80000-10000x8 0x7'}
    promql_expr_test:
      - {eval_time: 10m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 12m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TidemillPartitionLagging", model="a", partition="0"}', value: 1}]

  - name: incidents that wait for long page once for a whole cluster, and a short outage passes
    interval: 1m
    input_series:
      - {series: 'tidemill_incident_waiting_seconds{model="a", receiver="r", instance="0"}', values: '0+60x4 0+60x10'}
      - {series: 'tidemill_incident_waiting_seconds{model="a", receiver="r", instance="1"}', values: '0+60x4 0+60x10'}
      - {series: 'tidemill_incident_store_failing{model="b"}', values: '1 0x9 1x5'}
    promql_expr_test:
      - {eval_time: 12m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 14m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="TidemillIncidentsUndelivered", model="a", receiver="r"}', value: 1}
          - {labels: '{alertname="TidemillIncidentsUndelivered", model="b"}', value: 1}

  - name: a database's rows wait for long, or nearly fill their backlog, and a short outage passes
    interval: 1m
    input_series:
      - {series: 'tidemill_sink_waiting_seconds{sink="a"}', values: '0+60x4 0+60x10'}
      - {series: 'tidemill_sink_backlog_bytes{sink="b"}', values: '50x10 80x5'}
      - {series: 'tidemill_sink_max_backlog_bytes{sink="b"}', values: '100x16'}
    promql_expr_test:
      - {eval_time: 12m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 14m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="TidemillSinkBehind", sink="a"}', value: 1}
          - {labels: '{alertname="TidemillSinkBehind", sink="b"}', value: 1}

  - name: rows that were lost or refused lately
    interval: 1m
    input_series:
      - {series: 'tidemill_sink_rows_lost_total{sink="a"}', values: '4x5 6x5'}
      - {series: 'tidemill_sink_rows_refused_total{sink="b"}', values: '0x5 1x5'}
    promql_expr_test:
      - {eval_time: 5m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 7m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="TidemillSinkRowsLost", sink="a"}', value: 1}
          - {labels: '{alertname="TidemillSinkRowsLost", sink="b"}', value: 1}

  - name: incidents and alerts that were given up lately, and not those of long ago
    interval: 1m
    input_series:
      - {series: 'tidemill_incident_records_lost_total{model="a"}', values: '4x5 6x5'}
      - {series: 'tidemill_incidents_dropped_total{model="b"}', values: '0x5 1x5'}
      - {series: 'tidemill_alerts_lost_total{model="c"}', values: '0x5 1x5'}
    promql_expr_test:
      - {eval_time: 5m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 7m
        expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="TidemillIncidentsLost", model="a"}', value: 1}
          - {labels: '{alertname="TidemillIncidentsLost", model="b"}', value: 1}
          - {labels: '{alertname="TidemillIncidentsLost", model="c"}', value: 1}
