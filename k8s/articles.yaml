# A Deployment, since this role has no transactions. A new pod starts beside the old ones and needs
# no ranker, so a new model's vectors, which new rankers wait for, always come.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: articles
spec:
  replicas: 2
  minReadySeconds: 10
  progressDeadlineSeconds: 1800
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels:
      app.kubernetes.io/component: articles
  template:
    metadata:
      labels:
        app.kubernetes.io/component: articles
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: articles
      containers:
        - name: streamrec
          image: streamrec
          args: [run, --role, articles, --page-host, 0.0.0.0, --page-port, "8080"]
          ports:
            - name: page
              containerPort: 8080
          resources:
            requests: { cpu: 250m, memory: 1536Mi }
            limits: { memory: 3Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: articles
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: articles
