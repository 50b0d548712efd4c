# A StatefulSet for its pods' stable names, which name their transactions. It has no disk.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: intake
spec:
  serviceName: roles
  podManagementPolicy: Parallel
  replicas: 2
  minReadySeconds: 10
  selector:
    matchLabels:
      app.kubernetes.io/component: intake
  template:
    metadata:
      labels:
        app.kubernetes.io/component: intake
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: intake
      containers:
        - name: streamrec
          image: streamrec
          args: [run, --role, intake]
          resources:
            requests: { cpu: 200m, memory: 256Mi }
            limits: { memory: 1Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: intake
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: intake
