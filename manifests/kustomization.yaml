# All three APIs. In your own overlay, leave out any that metrics-server or KEDA already serves.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- base
components:
- components/resource-metrics
- components/custom-metrics
- components/external-metrics
