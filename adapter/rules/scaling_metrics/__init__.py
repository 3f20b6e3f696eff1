"""A team's own metric: a namespaced object with plain PromQL, which compiles to a rule for its namespace alone."""
