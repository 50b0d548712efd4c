# The same as pod.yaml, for the CronJobs' pods.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: backup
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
            - name: streamrec
              env:
                - name: STREAMREC_SASL_USERNAME
                  valueFrom:
                    secretKeyRef: { name: kafka, key: username }
              volumeMounts:
                - name: kafka
                  mountPath: /etc/streamrec/kafka
                  readOnly: true
          volumes:
            - name: kafka
              secret:
                secretName: kafka
                defaultMode: 288 # 0440: the pod's fsGroup may read
