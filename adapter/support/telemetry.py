"""The adapter's own metrics. No label takes its value from a request."""

import prometheus_client
from prometheus_client import Counter, Gauge, Histogram

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)

REQUESTS = Counter("metrics_adapter_requests", "Requests answered.", ["api", "code"])
REQUEST_SECONDS = Histogram(
    "metrics_adapter_request_duration_seconds", "Time to answer a request.", ["api"], buckets=_BUCKETS
)
BACKEND_SECONDS = Histogram(
    "prometheus_adapter_prometheus_client_request_duration_seconds",
    "Time that a back end took to answer.",
    ["path", "server"],
    buckets=_BUCKETS[2:],
)
BACKEND_REQUESTS = Counter(
    "metrics_adapter_backend_requests", "Calls to a back end, after any failover.", ["backend", "outcome"]
)
LOOKUPS = Counter(
    "metrics_adapter_lookups",
    "Values asked for, by source: their own query, an identical one, or a widened one.",
    ["source"],
)
WIDE_QUERIES = Counter("metrics_adapter_wide_queries", "Widened queries sent.", ["outcome"])
RULE_HEALTHY = Gauge("metrics_adapter_rule_healthy", "1 unless the rule's last listing or query failed.", ["rule"])
RULE_METRICS = Gauge("metrics_adapter_rule_metrics", "Metric names that the rule gives.", ["rule"])
RELOADS = Counter("metrics_adapter_reloads", "Changes of the rule file.", ["outcome"])
RELOAD_OK = Gauge("metrics_adapter_last_reload_successful", "0 while the rule file on disk is not in force.")
WATCH_HEALTHY = Gauge("metrics_adapter_watch_healthy", "1 while the watch is current.", ["resource"])
WATCH_OBJECTS = Gauge("metrics_adapter_watch_objects", "Objects in a watch cache.", ["resource"])
PODS_SERVED = Counter("metrics_adapter_pods_served", "Pods in resource answers.")
PODS_LEFT_OUT = Counter("metrics_adapter_pods_left_out", "Pods missing from resource answers.", ["reason"])
ZERO_FILLED = Counter(
    "metrics_adapter_zero_filled_containers", "Running containers reported as 0 for lack of a sample.", ["resource"]
)
TASK_RESTARTS = Counter("metrics_adapter_task_restarts", "Background tasks that failed and restarted.", ["task"])
