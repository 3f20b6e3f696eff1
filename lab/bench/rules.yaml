# What a large cluster commonly runs: catch-all custom rules as in the community Helm chart, and resource
# queries as kube-prometheus ships them, less their pod!="": that alone slows prometheus-adapter's sweep fourfold.
rules:
- seriesQuery: &applications '{namespace!="",pod!="",__name__!~"container_.*"}'
  seriesFilters: [{isNot: _total$}]
  resources: {template: <<.Resource>>}
  metricsQuery: sum by (<<.GroupBy>>) (<<.Series>>{<<.LabelMatchers>>})
- seriesQuery: *applications
  name: {matches: "^(.*)_total$", as: "${1}_per_second"}
  resources: {template: <<.Resource>>}
  metricsQuery: sum by (<<.GroupBy>>) (rate(<<.Series>>{<<.LabelMatchers>>}[2m]))
resourceRules:
  window: 2m
  cpu:
    containerLabel: container
    containerQuery: |
      sum by (<<.GroupBy>>) (irate(container_cpu_usage_seconds_total{<<.LabelMatchers>>,container!=""}[2m]))
    nodeQuery: sum by (<<.GroupBy>>) (1 - irate(node_cpu_seconds_total{<<.LabelMatchers>>,mode="idle"}[2m]))
    resources: &labels
      overrides:
        namespace: {resource: namespace}
        pod: {resource: pod}
        instance: {resource: node}
  memory:
    containerLabel: container
    containerQuery: |
      sum by (<<.GroupBy>>) (container_memory_working_set_bytes{<<.LabelMatchers>>,container!=""})
    nodeQuery: sum by (<<.GroupBy>>) (node_memory_MemTotal_bytes{<<.LabelMatchers>>})
    resources: *labels
