# Plain Prometheus rules for a scrape job named driftwake. The chart puts in its release's namespace and job.
# Each has an entry in docs/runbook.md.
groups:
  - name: driftwake
    rules:
      - alert: DriftwakeDown
        expr: absent(up{job="driftwake"} == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No worker answers, so nothing is predicted.

      - alert: DriftwakeNotReady
        # An average, since a worker that keeps crashing may be ready for moments.
        expr: |
          avg_over_time(up{job="driftwake"}[10m]) < 0.5 and up{job="driftwake"} >= 0
          or avg_over_time(driftwake_ready{job="driftwake"}[10m]) < 0.5 and driftwake_ready{job="driftwake"}
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The worker {{ $labels.instance }} keeps stopping, or does not finish restoring.

      - alert: DriftwakeNoFeatures
        expr: sum by (namespace, job) (rate(driftwake_records_in_total{job="driftwake", side="features"}[10m])) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No feature was processed for 15 minutes. The producer or Kafka may be down.

      - alert: DriftwakeFallingBehind
        # More than five minutes of work waits, and no less than ten minutes ago.
        expr: |
          sum by (namespace, job) (driftwake_lag_records{job="driftwake"})
            > 1000 + 300 * sum by (namespace, job) (rate(driftwake_records_in_total{job="driftwake"}[5m]))
          and sum by (namespace, job) (driftwake_lag_records{job="driftwake"})
            >= sum by (namespace, job) (driftwake_lag_records{job="driftwake"} offset 10m)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanize }} records wait, and the workers are not catching up."

      - alert: DriftwakeStreamTimeStopped
        expr: driftwake_stream_time_stalled_records{job="driftwake"} >= 1000
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Features no longer move stream time in partition {{ $labels.partition }}, so nothing times out.

      # The next three are of the shared topology. The partitioned one has none of their series.
      - alert: DriftwakePartitionAwaited
        expr: sum by (namespace, job) (driftwake_awaited_partitions{job="driftwake"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: An input partition is not being read, and holds back all learning and timeouts.

      - alert: DriftwakeSharedTaskStalled
        expr: |
          sum by (namespace, job) (driftwake_repartition_lag_records{job="driftwake"}) > 0
          and max by (namespace, job) (driftwake_replica_position{job="driftwake"})
            == max by (namespace, job) (driftwake_replica_position{job="driftwake"} offset 5m)
          unless sum by (namespace, job) (driftwake_awaited_partitions{job="driftwake"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanize }} records were forwarded, and the shared task takes none of them."

      - alert: DriftwakeReplicaBehind
        # Behind the newest copy as it was a minute ago, and as it is now: positions start again after a reset.
        expr: |
          driftwake_replica_position{job="driftwake"}
            < on (namespace, job) group_left max by (namespace, job) (driftwake_replica_position{job="driftwake"} offset 1m)
            < on (namespace, job) group_left max by (namespace, job) (driftwake_replica_position{job="driftwake"})
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The worker {{ $labels.instance }} predicts from a model that is over a minute old.

      - alert: DriftwakeAborting
        expr: sum by (namespace, job) (increase(driftwake_aborts_total{job="driftwake"}[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: Transactions keep failing, and their work is done again.

      - alert: DriftwakeRebalancing
        expr: max by (namespace, job) (increase(driftwake_rebalances_total{job="driftwake"}[10m])) > 5
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: Partitions keep moving between workers.

      - alert: DriftwakeSettingsDiffer
        # After a deliberate change it ends by itself, 15 minutes after the last worker has restarted.
        expr: max by (namespace, job) (driftwake_settings_differ{job="driftwake"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A worker's settings differ from the stored ones or from another worker's. The workers' logs say which.

      - alert: DriftwakeRegistryUnreachable
        expr: sum by (namespace, job) (rate(driftwake_registry_failures_total{job="driftwake"}[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Records wait for the Schema Registry.

      - alert: DriftwakeInputLost
        # A gap is met as a worker starts, often before its first scrape, and increase() alone would miss that.
        expr: |
          driftwake_input_gaps_total{job="driftwake"} > 0
          unless driftwake_input_gaps_total{job="driftwake"} == driftwake_input_gaps_total{job="driftwake"} offset 1h
        labels: { severity: warning }
        annotations:
          summary: Input was deleted before it was read, and was skipped.

      - alert: DriftwakeDeadLetters
        expr: |
          sum by (namespace, job, reason) (rate(driftwake_dead_letters_total{job="driftwake", reason!="orphan_label"}[10m]))
            / on (namespace, job) group_left sum by (namespace, job) (rate(driftwake_records_in_total{job="driftwake"}[10m]))
            > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the input is rejected as {{ $labels.reason }}."

      - alert: DriftwakeOrphanLabels
        expr: |
          sum by (namespace, job) (rate(driftwake_orphan_labels_total{job="driftwake"}[30m]))
            / sum by (namespace, job) (rate(driftwake_records_in_total{job="driftwake", side="labels"}[30m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the labels find no feature."

      - alert: DriftwakeNoLabels
        # Excused only by a past that shows such gaps: the same hours of earlier weeks had features and no labels, or
        # there are under four labels a day. Nothing excuses a week without labels, and once it fires only a label ends it.
        expr: |
          sum by (namespace, job) (rate(driftwake_records_in_total{job="driftwake", side="labels"}[1h])) == 0
          and sum by (namespace, job) (rate(driftwake_records_in_total{job="driftwake", side="features"}[1h])) > 0
          unless (
            (
              sum by (namespace, job) (increase(driftwake_records_in_total{job="driftwake", side="labels"}[25h] offset 6d12h)) == 0
              unless sum by (namespace, job) (increase(driftwake_records_in_total{job="driftwake", side="labels"}[25h] offset 13d12h)) > 0
              or sum by (namespace, job) (increase(driftwake_records_in_total{job="driftwake", side="labels"}[7d])) < 28
            )
            and sum by (namespace, job) (increase(driftwake_records_in_total{job="driftwake", side="features"}[25h] offset 6d12h)) > 0
            and sum by (namespace, job) (increase(driftwake_records_in_total{job="driftwake", side="labels"}[7d])) > 0
            unless sum by (namespace, job) (count_over_time(ALERTS{job="driftwake", alertname="DriftwakeNoLabels", alertstate="firing"}[3h]))
          )
        for: 24h
        labels: { severity: warning }
        annotations:
          summary: Features come, but no label has for a day.

      - alert: DriftwakeJoinFull
        expr: |
          sum by (namespace, job) (rate(driftwake_examples_total{job="driftwake", outcome=~"evicted|not_admitted"}[10m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: More features wait for a label than max_pending allows.

      - alert: DriftwakeJoinMemoryHigh
        expr: driftwake_join_memory_bytes{job="driftwake"} / driftwake_join_memory_limit_bytes{job="driftwake"} > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The join of {{ $labels.instance }} takes {{ $value | humanizePercentage }} of the memory past which the worker may stop.

      - alert: DriftwakeStateDiskFilling
        # The stores take over 80% of the room that they have, or something else has filled their disk.
        expr: |
          driftwake_state_disk_free_bytes{job="driftwake"} < sum without (partition) (driftwake_state_disk_bytes{job="driftwake"}) / 4
          or driftwake_state_disk_free_bytes{job="driftwake"} < 256 * 1024 * 1024
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The state_dir of {{ $labels.instance }} has {{ $value | humanize1024 }}B free. A full disk stops the worker.

      - alert: DriftwakeBelowBaseline
        # A threshold t under 0.5 says that a miss costs (1 - t) / t false alerts, so it may make that many times the
        # baseline's errors. The model is then also held to its ranking, given 50 positives.
        expr: |
          avg by (namespace, job) (driftwake_accuracy_ratio{job="driftwake"})
            < avg by (namespace, job) (driftwake_baseline_accuracy_ratio{job="driftwake", baseline="majority"}) - 0.02
          unless 1.005 - avg by (namespace, job) (driftwake_accuracy_ratio{job="driftwake"}) - 0.02
            <= (1.005 - avg by (namespace, job) (driftwake_baseline_accuracy_ratio{job="driftwake", baseline="majority"}))
            * (1 / min by (namespace, job) (min_over_time(driftwake_alert_threshold{job="driftwake"}[7d])) - 1)
          or avg by (namespace, job) (driftwake_roc_auc{job="driftwake", span="recent"}) < 0.5
          and count by (namespace, job) (driftwake_alert_threshold{job="driftwake"})
          and sum by (namespace, job) (driftwake_positive_ratio{job="driftwake", span="recent"}
            * driftwake_scored_examples{job="driftwake", span="recent"}) >= 50
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The model does worse than always naming the commonest class, by more than its threshold explains.

      # The next four set a count against what the past leads one to expect of the same traffic. The constants that are
      # added keep small counts from firing by chance. Without positive_class, all these counts are 0.
      - alert: DriftwakeAlertSurge
        # The usual share is a quantile of the last 14 days that had alerts, so that one surge does not become the norm.
        # The day of the first alerts is left out, since they began part of the way through it.
        expr: |
          sum by (namespace, job) (increase(driftwake_alerts_total{job="driftwake"}[6h]))
            > 20 + 4 * sum by (namespace, job) (increase(driftwake_records_out_total{job="driftwake", kind="prediction"}[6h]))
            * quantile_over_time(0.5, ((sum by (namespace, job) (increase(driftwake_alerts_total{job="driftwake"}[1d])) > 0)
              / sum by (namespace, job) (increase(driftwake_records_out_total{job="driftwake", kind="prediction"}[1d]))
              and sum by (namespace, job) (increase(driftwake_alerts_total{job="driftwake"}[7d] offset 1d)) > 0)[14d:1d])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanize }} alerts in 6 hours, over four times their usual share of the predictions."

      - alert: DriftwakeAlertsAbsent
        # Five days, for a stream whose six hours hold too few alerts to tell. A new model's first days are no norm.
        expr: |
          10 * sum by (namespace, job) (increase(driftwake_alerts_total{job="driftwake"}[6h])) + 50
            < sum by (namespace, job) (increase(driftwake_records_out_total{job="driftwake", kind="prediction"}[6h]))
            * quantile_over_time(0.25, ((sum by (namespace, job) (increase(driftwake_alerts_total{job="driftwake"}[1d])) > 0)
              / sum by (namespace, job) (increase(driftwake_records_out_total{job="driftwake", kind="prediction"}[1d]))
              and sum by (namespace, job) (increase(driftwake_alerts_total{job="driftwake"}[7d] offset 1d)) > 0)[14d:1d])
          and sum by (namespace, job) (increase(driftwake_alerts_total{job="driftwake"}[7d] offset 3d)) > 0
          or 10 * sum by (namespace, job) (increase(driftwake_alerts_total{job="driftwake"}[5d])) + 12
            < sum by (namespace, job) (increase(driftwake_records_out_total{job="driftwake", kind="prediction"}[5d]))
            * quantile_over_time(0.25, ((sum by (namespace, job) (increase(driftwake_alerts_total{job="driftwake"}[1d])) > 0)
              / sum by (namespace, job) (increase(driftwake_records_out_total{job="driftwake", kind="prediction"}[1d]))
              and sum by (namespace, job) (increase(driftwake_alerts_total{job="driftwake"}[7d] offset 1d)) > 0)[14d:1d])
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Predictions go on, but under a tenth of the usual share of them are alerts.

      - alert: DriftwakePrecisionFell
        expr: |
          2 * sum by (namespace, job) (increase(driftwake_alert_results_total{job="driftwake", result="true_positive"}[3d])) + 10
            < sum by (namespace, job) (increase(driftwake_alert_results_total{job="driftwake", result=~"true_positive|false_positive"}[3d]))
            * sum by (namespace, job) (increase(driftwake_alert_results_total{job="driftwake", result="true_positive"}[7d] offset 3d))
            / (10 + sum by (namespace, job) (increase(driftwake_alert_results_total{job="driftwake", result=~"true_positive|false_positive"}[7d] offset 3d)))
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Over three days, the alerts' precision is under half of what it was in the week before.

      - alert: DriftwakeRecallFell
        expr: |
          2 * sum by (namespace, job) (increase(driftwake_alert_results_total{job="driftwake", result="true_positive"}[3d])) + 10
            < sum by (namespace, job) (increase(driftwake_alert_results_total{job="driftwake", result=~"true_positive|miss"}[3d]))
            * sum by (namespace, job) (increase(driftwake_alert_results_total{job="driftwake", result="true_positive"}[7d] offset 3d))
            / (10 + sum by (namespace, job) (increase(driftwake_alert_results_total{job="driftwake", result=~"true_positive|miss"}[7d] offset 3d)))
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Over three days, the alerts' recall is under half of what it was in the week before.

      # The label guard's two. The counter shows an episode that began and ended between two scrapes.
      - alert: DriftwakeLabelFlood
        expr: |
          sum by (namespace, job) (driftwake_open_episodes{job="driftwake", cause="label_flood"}) > 0
          or sum by (namespace, job) (increase(driftwake_started_episodes_total{job="driftwake", cause="label_flood"}[30m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Labels of one class come far faster than usual. If they are wrong, the model is about to learn them.

      - alert: DriftwakeLabelSilence
        expr: |
          sum by (namespace, job) (driftwake_open_episodes{job="driftwake", cause="label_silence"}) > 0
          or sum by (namespace, job) (increase(driftwake_started_episodes_total{job="driftwake", cause="label_silence"}[30m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Labels that were due have not come. With default_label, their examples will be learned as the default.

      - alert: DriftwakeDrift
        expr: |
          sum by (namespace, job) (increase(driftwake_started_episodes_total{job="driftwake", cause!~"label_flood|label_silence"}[30m])) > 0
        labels: { severity: info }
        annotations:
          summary: The data has changed. The drift-events topic says where.

      - alert: DriftwakeLabelChanged
        expr: sum by (namespace, job) (driftwake_open_episodes{job="driftwake", cause="label_changed"}) > 0
        labels: { severity: warning }
        annotations:
          summary: Records like earlier ones now get other labels. The drift-events topic names the segment.

      - alert: DriftwakeStoppedArriving
        expr: sum by (namespace, job) (driftwake_open_episodes{job="driftwake", cause="stopped_arriving"}) > 0
        labels: { severity: info }
        annotations:
          summary: A kind of example no longer comes. The drift-events topic says which.

      - alert: DriftwakeInputChanged
        expr: sum by (namespace, job) (driftwake_open_episodes{job="driftwake", cause="input_changed"}) > 0
        labels: { severity: warning }
        annotations:
          summary: A feature or a model's output has changed, as after a producer's release. The drift-events topic names it.
