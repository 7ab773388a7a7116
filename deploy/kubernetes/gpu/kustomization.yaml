# The same cluster, with its workers on GPUs. It needs NVIDIA's device plugin.

apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches: [{path: workers.yaml}]

images:
  - {name: samesum-cuda, newName: registry.example.com/samesum, newTag: cuda}
