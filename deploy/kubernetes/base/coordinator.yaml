apiVersion: v1
kind: Service
metadata:
  name: coordinator
  labels: &labels {app.kubernetes.io/name: samesum, app.kubernetes.io/component: coordinator}
spec:
  selector: *labels
  ports:
    - {name: grpc, port: 7600, targetPort: grpc, appProtocol: tls}
    - {name: https, port: 7601, targetPort: https, appProtocol: https}
---
# The files that jobs read. Workers fetch them from the coordinator, so it alone mounts them.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: coordinator
spec:
  replicas: 1 # A second one would be a cluster of its own.
  serviceName: coordinator
  selector:
    matchLabels: &labels {app.kubernetes.io/name: samesum, app.kubernetes.io/component: coordinator}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45 # Saving may take 30 s.
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: samesum
          args:
            - serve
            - --listen=0.0.0.0:7600
            - --http=0.0.0.0:7601
            - --state=/var/lib/samesum/runs
            - --data-root=/data
            - --tls-cert=/etc/samesum/tls.crt
            - --tls-key=/etc/samesum/tls.key
            - --token-file=/etc/samesum/token
          ports:
            - {name: grpc, containerPort: 7600}
            - {name: https, containerPort: 7601}
          # The kubelet's gRPC probe knows no TLS. /healthz needs no token.
          startupProbe:
            httpGet: &health {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 300 # It first takes up its jobs.
          readinessProbe: {httpGet: *health, timeoutSeconds: 5}
          livenessProbe: {httpGet: *health, timeoutSeconds: 5, failureThreshold: 6}
          resources:
            requests: {cpu: 500m, memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/samesum}
            - {name: data, mountPath: /data}
            - {name: secrets, mountPath: /etc/samesum, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: data}}
        - {name: secrets, secret: {secretName: samesum, defaultMode: 288}} # 0440
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
