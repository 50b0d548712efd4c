# Trains each week, and writes a model only on a shown gain. See docs/training.md.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: retrain
spec:
  schedule: "47 3 * * 1"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: 43200
      template:
        metadata:
          labels:
            app.kubernetes.io/component: retrain
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: streamrec
              image: streamrec
              command: [streamrec, retrain, --out, /models]
              envFrom:
                - configMapRef:
                    name: settings
              resources:
                requests: { cpu: "2", memory: 4Gi }
                limits: { memory: 8Gi }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - name: models
                  mountPath: /models
                - name: scratch
                  mountPath: /tmp
          volumes:
            - name: models
              persistentVolumeClaim:
                claimName: models
            - name: scratch
              emptyDir: {}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Gi
