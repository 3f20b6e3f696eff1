apiVersion: v1
kind: Namespace
metadata:
  name: metrics-adapter
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: metrics-adapter, namespace: metrics-adapter}
---
# TokenReview and SubjectAccessReview.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "metrics-adapter:auth-delegator"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects: [{kind: ServiceAccount, name: metrics-adapter, namespace: metrics-adapter}]
---
# The ConfigMap with the front proxy's CA.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "metrics-adapter:auth-reader", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{kind: ServiceAccount, name: metrics-adapter, namespace: metrics-adapter}]
---
# To ask for `*` of another resource, add it here. A named object needs no right.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: metrics-adapter}
rules:
- apiGroups: [""]
  resources: [namespaces, nodes, pods, services]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: metrics-adapter}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: metrics-adapter}
subjects: [{kind: ServiceAccount, name: metrics-adapter, namespace: metrics-adapter}]
