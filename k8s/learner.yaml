# One works and the other stands by. Stable pod names name their transactions.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: learner
spec:
  serviceName: roles
  podManagementPolicy: Parallel
  replicas: 2
  minReadySeconds: 10
  selector:
    matchLabels:
      app.kubernetes.io/component: learner
  template:
    metadata:
      labels:
        app.kubernetes.io/component: learner
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: learner
      containers:
        - name: streamrec
          image: streamrec
          args: [run, --role, learner]
          resources:
            requests: { cpu: 100m, memory: 512Mi }
            limits: { memory: 2Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: learner
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: learner
