# Helm values for prometheus-adapter, which serve the lag to the autoscaler.
rules:
  external:
    - seriesQuery: streamrec_consumer_lag_records{namespace!=""}
      resources:
        overrides:
          namespace: { resource: namespace }
      # Every ranker reports the whole group's lag, so a sum would count it once for each.
      metricsQuery: max(<<.Series>>{<<.LabelMatchers>>})
