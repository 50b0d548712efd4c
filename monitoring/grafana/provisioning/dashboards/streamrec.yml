apiVersion: 1
providers:
  - name: streamrec
    type: file
    options:
      path: /var/lib/grafana/dashboards
