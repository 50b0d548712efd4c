# The autoscaler sets the replicas. The memory is for a ranker that holds every partition, as each
# of up to three does, to stand by for the others.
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
            requests: { cpu: 500m, memory: 7Gi }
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
