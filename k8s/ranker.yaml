# The autoscaler sets the replicas. The memory limit is for one ranker that holds every partition,
# as it does while the other of two is being replaced.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ranker
spec:
  serviceName: roles
  podManagementPolicy: Parallel
  # In case a ranker is handed its partitions late, when it has been ready as a standby.
  minReadySeconds: 30
  selector:
    matchLabels:
      app.kubernetes.io/component: ranker
  template:
    metadata:
      labels:
        app.kubernetes.io/component: ranker
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: ranker
      containers:
        - name: streamrec
          image: streamrec
          args: [run, --role, ranker]
          resources:
            requests: { cpu: 500m, memory: 3Gi }
            limits: { memory: 8Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ranker
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: ranker
