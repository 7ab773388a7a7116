apiVersion: 1
providers:
  - name: samesum
    type: file
    options: {path: /etc/grafana/dashboards}
