rules:
- seriesQuery: '{__name__=~"app_.*_total"}'
  name: {matches: "^app_(.*)_total$", as: "${1}_per_second"}
  resources: {template: <<.Resource>>}
  metricsQuery: sum by (<<.GroupBy>>) (rate(<<.Series>>{<<.LabelMatchers>>}[2m]))
- seriesQuery: '{__name__=~"app_.*"}'
  seriesFilters: [{isNot: _total$}]
  name: {matches: "^app_(.*)$"}
  resources: {template: <<.Resource>>}
  metricsQuery: sum by (<<.GroupBy>>) (<<.Series>>{<<.LabelMatchers>>})
externalRules:
- seriesQuery: '{__name__=~"queue_.*"}'
  resources: {template: <<.Resource>>}
  metricsQuery: sum by (queue) (<<.Series>>{<<.LabelMatchers>>})
resourceRules:
  window: 2m
  cpu:
    containerLabel: container
    containerQuery: sum by (<<.GroupBy>>) (rate(container_cpu_usage_seconds_total{<<.LabelMatchers>>}[2m]))
    nodeQuery: sum by (<<.GroupBy>>) (1 - rate(node_cpu_seconds_total{mode="idle",<<.LabelMatchers>>}[2m]))
    resources: &labels
      overrides:
        namespace: {resource: namespace}
        pod: {resource: pod}
        instance: {resource: node}
  memory:
    containerLabel: container
    containerQuery: sum by (<<.GroupBy>>) (container_memory_working_set_bytes{<<.LabelMatchers>>})
    nodeQuery: |
      sum by (<<.GroupBy>>) (
        node_memory_MemTotal_bytes{<<.LabelMatchers>>} - node_memory_MemAvailable_bytes{<<.LabelMatchers>>}
      )
    resources: *labels
