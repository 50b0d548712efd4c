# Scraping, for the Prometheus Operator. Add any label that your Prometheus selects monitors by.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: streamrec
spec:
  jobLabel: app.kubernetes.io/name # the alerts and the dashboard expect job="streamrec"
  selector:
    matchLabels:
      app.kubernetes.io/name: streamrec
  podMetricsEndpoints:
    - port: metrics
      path: /metrics
      interval: 15s
