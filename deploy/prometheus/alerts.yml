# A short job may be over before its first scrape, so that its counters are never seen at zero. The
# rules on events therefore also count a series that is higher than when it was last seen, or new
# and above zero. They look back a day, since a failed scrape or a restart leaves a gap.

groups:
  - name: samesum
    rules:
      - alert: SamesumDiverged
        expr: >
          increase(samesum_divergences_total{kind=~"baseline|ledger"}[15m]) > 0
          or (
            samesum_divergences_total{kind=~"baseline|ledger"} > 0
            unless samesum_divergences_total <= last_over_time(samesum_divergences_total[1d] offset 15m)
          )
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.job_id }} differs from its {{ $labels.kind }}; run samesum diff and samesum verify."

      - alert: SamesumWorkerWasWrong
        expr: >
          increase(samesum_divergences_total{kind!~"baseline|ledger"}[15m]) > 0
          or (
            samesum_divergences_total{kind!~"baseline|ledger"} > 0
            unless samesum_divergences_total <= last_over_time(samesum_divergences_total[1d] offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "A worker of job {{ $labels.job_id }} computed wrongly; the dashboard names it."

      - alert: SamesumNonFinite
        expr: >
          sum by (instance, job_id, layer, phase) (
            increase(samesum_nonfinite_values_total[15m]) > 0
            or (
              samesum_nonfinite_values_total > 0
              unless samesum_nonfinite_values_total <= last_over_time(samesum_nonfinite_values_total[1d] offset 15m)
            )
          )
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} met NaN or Inf in phase {{ $labels.phase }}, layer '{{ $labels.layer }}'."

      - alert: SamesumJobStalled
        expr: >
          increase(samesum_steps_total[10m]) == 0
          and on (instance, job_id) samesum_job_info{state="running"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} is running, but takes no steps."

      - alert: SamesumNoWorkers
        expr: samesum_workers == 0 and on (instance) samesum_job_info{state="waiting"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Jobs wait at {{ $labels.instance }}, which has no workers."

      - alert: SamesumCertificateExpires
        expr: samesum_certificate_expiry_timestamp_seconds - time() < 14 * 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: "The --{{ $labels.flag }} of {{ $labels.instance }} expires within two weeks; renew it, and restart."

      - alert: SamesumCoordinatorDown
        expr: up{job="samesum"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The coordinator at {{ $labels.instance }} does not answer."
