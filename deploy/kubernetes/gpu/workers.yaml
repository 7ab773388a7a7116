apiVersion: apps/v1
kind: Deployment
metadata:
  name: workers
  namespace: samesum
spec:
  replicas: 2
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: samesum-cuda
          # A worker for each GPU of the pod. To use NVLink, give one pod all the GPUs of a node.
          args: [worker, "--coordinator=coordinator:7600", --gpus=all]
          resources:
            limits: {nvidia.com/gpu: 1, memory: 16Gi}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm} # For NCCL.
      volumes:
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
