# Anything may reach the agents' port. Only the monitoring namespace may reach the admin port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fuseline
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: fuseline
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: agents
    - ports:
        - port: admin
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
