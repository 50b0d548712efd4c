# Lag adds rankers. It falls to nothing once they keep up, so CPU is what then keeps them.
# Needs metrics-server, and prometheus-adapter with monitoring/adapter-values.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: ranker
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: ranker
  minReplicas: 2
  maxReplicas: 6 # STREAMREC_PARTITIONS: any more would be idle
  metrics:
    - type: External
      external:
        metric:
          name: streamrec_consumer_lag_records
          selector:
            matchLabels: { role: ranker }
        target: { type: AverageValue, averageValue: "500" }
    - type: Resource
      resource:
        name: cpu
        target: { type: AverageValue, averageValue: 600m }
  # Each change moves partitions, and their restore is itself lag. So it goes a step at a time.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 120
      policies: [{ type: Pods, value: 1, periodSeconds: 120 }]
    scaleDown:
      stabilizationWindowSeconds: 900
      policies: [{ type: Pods, value: 1, periodSeconds: 600 }]
