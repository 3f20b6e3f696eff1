# yaml-language-server: $schema=rules.schema.json
#
# Inbound traffic as Istio's sidecars count it. Both ends report each request, so only the receiver's count is used.
rules:
# istio_requests_per_second, for a Pods metric or for a Deployment as an Object metric.
- seriesQuery: istio_requests_total{reporter="destination"}
  name: {as: istio_requests_per_second}
  resources: &labels
    overrides:
      destination_workload_namespace: {resource: namespace}
      destination_workload: {group: apps, resource: deployment}
      pod: {resource: pod}
  # A sidecar has no series until its first request, so an idle pod would count as missing. The price: a pod
  # that is not scraped counts as idle too.
  default: 0
  metricsQuery: sum by (<<.GroupBy>>) (rate(<<.Series>>{reporter="destination",<<.LabelMatchers>>}[2m]))
# The 95th percentile in milliseconds.
- seriesQuery: istio_request_duration_milliseconds_bucket{reporter="destination"}
  name: {as: istio_request_milliseconds_p95}
  resources: *labels
  onNaN: omit
  metricsQuery: |
    histogram_quantile(0.95,
      sum by (le, <<.GroupBy>>) (rate(<<.Series>>{reporter="destination",<<.LabelMatchers>>}[2m]))
    )
