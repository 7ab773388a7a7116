# Workers have no probes. No Service leads to them, and the coordinator drops one that falls silent.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: workers
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1} # There may be no spare GPU.
  selector:
    matchLabels: &labels {app.kubernetes.io/name: samesum, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45 # Leaving may take 30 s.
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: samesum
          # It starts a thread for each processor of its limit.
          args: [worker, "--coordinator=coordinator:7600"]
          env:
            - {name: SAMESUM_TLS_CA, value: /etc/samesum/ca.crt}
            - {name: SAMESUM_TOKEN_FILE, value: /etc/samesum/token}
          resources:
            limits: {cpu: 4, memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/samesum}
            - {name: secrets, mountPath: /etc/samesum, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: secrets
          secret:
            secretName: samesum
            defaultMode: 288 # 0440
            items: [{key: ca.crt, path: ca.crt}, {key: token, path: token}]
---
# Tensors pass between workers unencrypted, on any port. Nothing else may call a worker.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: workers
spec:
  podSelector: &workers
    matchLabels: {app.kubernetes.io/name: samesum, app.kubernetes.io/component: worker}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: *workers}]
