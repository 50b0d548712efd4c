apiVersion: v1
kind: Namespace
metadata:
  name: streamrec
  labels:
    pod-security.kubernetes.io/enforce: restricted
