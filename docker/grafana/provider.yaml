apiVersion: 1
providers:
  - { name: driftwake, type: file, options: { path: /etc/grafana/dashboards } }
