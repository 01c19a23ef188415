# Needs a Secret named fuseline, and a Redis or Valkey of your own (docs/deployment.md).
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
  - network-policy.yaml

images:
  - name: fuseline
    newName: fuseline # where you pushed the image
    newTag: 0.1.0

configMapGenerator:
  - name: fuseline
    files: [gateway.toml]
    options:
      # With a hash in its name, every edit would replace the pods. They reload instead.
      disableNameSuffixHash: true
