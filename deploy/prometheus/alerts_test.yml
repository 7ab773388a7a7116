# promtool test rules deploy/prometheus/alerts_test.yml

rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy job, a finished one and an idle coordinator raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="samesum", instance="a"}', values: 1x30}
      - {series: 'samesum_workers{instance="a"}', values: 2x30}
      - {series: 'samesum_workers{instance="idle"}', values: 0x30}
      - {series: 'samesum_job_info{instance="a", job_id="j", state="running"}', values: 1x30}
      - {series: 'samesum_steps_total{instance="a", job_id="j"}', values: 0+5x30}
      - {series: 'samesum_job_info{instance="a", job_id="done", state="finished"}', values: 1x30}
      - {series: 'samesum_steps_total{instance="a", job_id="done"}', values: 9x30}
      - {series: 'samesum_divergences_total{job_id="j", kind="baseline"}', values: 0x30}
      - {series: 'samesum_divergences_total{job_id="j", kind="audit"}', values: 0x30}
      - {series: 'samesum_nonfinite_values_total{job_id="j", kind="nan"}', values: 0x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 5m, exp_samples: []}
      - {expr: ALERTS, eval_time: 25m, exp_samples: []}

  - name: divergences fire, also in a series that was never zero, and clear
    interval: 1m
    input_series:
      - {series: 'samesum_divergences_total{job_id="j", kind="audit"}', values: 0x20 1x30}
      - {series: 'samesum_divergences_total{job_id="short", kind="baseline"}', values: _x20 1x30}
    alert_rule_test:
      - {alertname: SamesumWorkerWasWrong, eval_time: 19m, exp_alerts: []}
      - alertname: SamesumWorkerWasWrong
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, job_id: j, kind: audit}
            exp_annotations: {summary: "A worker of job j computed wrongly; the dashboard names it."}
      - alertname: SamesumDiverged
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical, job_id: short, kind: baseline}
            exp_annotations: {summary: "Job short differs from its baseline; run samesum diff and samesum verify."}
      - {alertname: SamesumWorkerWasWrong, eval_time: 45m, exp_alerts: []}
      - {alertname: SamesumDiverged, eval_time: 45m, exp_alerts: []}

  - name: a gap in the scrapes does not bring back an old event
    interval: 1m
    input_series:
      - {series: 'samesum_divergences_total{job_id="j", kind="baseline"}', values: 1x39 stale 1x80}
      - {series: 'samesum_divergences_total{job_id="j", kind="audit"}', values: 1x39 stale _x20 1x60}
      - {series: 'samesum_nonfinite_values_total{job_id="j", kind="nan"}', values: 3x39 stale 3x80}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[90m])', eval_time: 110m, exp_samples: []}

  - name: an event within a long gap fires after it
    interval: 1m
    input_series:
      - {series: 'samesum_divergences_total{job_id="j", kind="ledger"}', values: 1x39 stale _x30 2x30}
    alert_rule_test:
      - alertname: SamesumDiverged
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: critical, job_id: j, kind: ledger}
            exp_annotations: {summary: "Job j differs from its ledger; run samesum diff and samesum verify."}
      - {alertname: SamesumDiverged, eval_time: 95m, exp_alerts: []}

  - name: a certificate with two weeks and ten minutes left
    interval: 1m
    input_series:
      - {series: 'samesum_certificate_expiry_timestamp_seconds{instance="a", flag="tls-cert"}', values: 1210200x20}
    alert_rule_test:
      - {alertname: SamesumCertificateExpires, eval_time: 9m, exp_alerts: []}
      - alertname: SamesumCertificateExpires
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, flag: tls-cert}
            exp_annotations: {summary: "The --tls-cert of a expires within two weeks; renew it, and restart."}

  - name: NaNs and infinities of one layer make one alert
    interval: 1m
    input_series:
      - {series: 'samesum_nonfinite_values_total{job_id="j", layer="conv", phase="forward", kind="nan"}', values: 0x20 3x5}
      - {series: 'samesum_nonfinite_values_total{job_id="j", layer="conv", phase="forward", kind="plus_inf"}', values: 0x20 1x5}
    alert_rule_test:
      - alertname: SamesumNonFinite
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, job_id: j, layer: conv, phase: forward}
            exp_annotations: {summary: "Job j met NaN or Inf in phase forward, layer 'conv'."}

  - name: work that does not move
    interval: 1m
    input_series:
      - {series: 'samesum_job_info{instance="a", job_id="j", state="running"}', values: 1x30}
      - {series: 'samesum_steps_total{instance="a", job_id="j"}', values: 0+5x5 25x25}
      - {series: 'samesum_job_info{instance="b", job_id="k", state="waiting"}', values: 1x30}
      - {series: 'samesum_workers{instance="b"}', values: 0x30}
      - {series: 'up{job="samesum", instance="c"}', values: 1x5 0x25}
    alert_rule_test:
      - {alertname: SamesumJobStalled, eval_time: 12m, exp_alerts: []}
      - alertname: SamesumJobStalled
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, job_id: j}
            exp_annotations: {summary: "Job j is running, but takes no steps."}
      - alertname: SamesumNoWorkers
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: "Jobs wait at b, which has no workers."}
      - alertname: SamesumCoordinatorDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, job: samesum, instance: c}
            exp_annotations: {summary: "The coordinator at c does not answer."}
