apiVersion: 1
providers:
  - name: Fuseline
    type: file
    options:
      path: /etc/grafana/dashboards
