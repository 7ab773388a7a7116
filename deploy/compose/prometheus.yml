global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alerts know the coordinator by this name.
  - job_name: samesum
    scheme: https
    tls_config: {ca_file: /run/secrets/ca.crt}
    authorization: {credentials_file: /run/secrets/token}
    static_configs:
      - targets: ["coordinator:7601"]
