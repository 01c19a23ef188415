apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fuseline
spec:
  maxUnavailable: 1
  # When the store is down no pod is ready, and that must not stop a node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: fuseline
