# Every role, against a Kafka cluster of your own. See docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: streamrec

images:
  - name: streamrec
    newName: registry.example.com/streamrec
    newTag: 0.1.0

components:
  - sasl # leave it out for a cluster with no TLS or login

resources:
  - settings
  - namespace.yaml
  - services.yaml
  - intake.yaml
  - articles.yaml
  - ranker.yaml
  - learner.yaml
  - api.yaml
  - autoscaler.yaml
  - backup.yaml
  # - retrain.yaml # needs a volume that the roles can mount too

patches:
  - path: pod.yaml
    target:
      kind: StatefulSet|Deployment

labels:
  - pairs:
      app.kubernetes.io/name: streamrec
    includeSelectors: true
