# The StatefulSets' headless service. Roles talk only to Kafka, never to each other.
apiVersion: v1
kind: Service
metadata:
  name: roles
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - name: metrics
      port: 9100
      targetPort: metrics
---
# Read-only, but with no login: put one in front before you expose it.
apiVersion: v1
kind: Service
metadata:
  name: live-page
spec:
  selector:
    app.kubernetes.io/component: articles
  sessionAffinity: ClientIP
  ports:
    - name: http
      port: 80
      targetPort: page
