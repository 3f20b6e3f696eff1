# The ranges are short because the demo scrapes every second.
rules:
- seriesQuery: http_requests_total{namespace!="",pod!=""}
  resources: &labels
    overrides:
      namespace: {resource: namespace}
      pod: {resource: pod}
      instance: {resource: node}
  name: {matches: "^(.*)_total$", as: "${1}_per_second"}
  metricsQuery: sum by (<<.GroupBy>>) (irate(<<.Series>>{<<.LabelMatchers>>}[15s]))
externalRules:
- seriesQuery: queue_depth
  resources: *labels
  metricsQuery: max by (queue) (<<.Series>>{<<.LabelMatchers>>})
resourceRules:
  window: 15s
  cpu:
    containerLabel: container
    containerQuery: sum by (<<.GroupBy>>) (irate(container_cpu_usage_seconds_total{<<.LabelMatchers>>}[15s]))
    nodeQuery: sum by (<<.GroupBy>>) (1 - irate(node_cpu_seconds_total{mode="idle",<<.LabelMatchers>>}[15s]))
    resources: *labels
  memory:
    containerLabel: container
    containerQuery: sum by (<<.GroupBy>>) (container_memory_working_set_bytes{<<.LabelMatchers>>})
    nodeQuery: |
      sum by (<<.GroupBy>>) (
        node_memory_MemTotal_bytes{<<.LabelMatchers>>} - node_memory_MemAvailable_bytes{<<.LabelMatchers>>}
      )
    resources: *labels
