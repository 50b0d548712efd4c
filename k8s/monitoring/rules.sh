#!/bin/sh
# Prints monitoring/alerts.yml as a PrometheusRule, for the Prometheus Operator.
set -eu
cat <<END
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: streamrec
spec:
END
sed 's/^./  &/' "$(dirname "$0")/../../monitoring/alerts.yml"
