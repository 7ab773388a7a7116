# prometheus --config.file=deploy/prometheus/prometheus.yml

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alerts know the coordinator by this name.
  - job_name: samesum
    static_configs:
      - targets: ["127.0.0.1:7601"] # The coordinator's --http.
