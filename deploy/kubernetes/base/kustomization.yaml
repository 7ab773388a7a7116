# A coordinator, and workers on processors. docs/deploy.md has the steps.

apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: samesum
resources: [namespace.yaml, coordinator.yaml, workers.yaml]

images:
  - {name: samesum, newName: registry.example.com/samesum, newTag: cpu}

# Its name ends in a hash of the files, so a new certificate restarts the pods.
secretGenerator:
  - name: samesum
    files: [secrets/ca.crt, secrets/tls.crt, secrets/tls.key, secrets/token]
