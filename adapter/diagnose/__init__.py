"""The commands that say why an HPA is not scaling. They never write to the cluster."""
