apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: perpro
spec:
  replicas: 3
  serviceName: perpro
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: perpro
  template:
    metadata:
      labels:
        app.kubernetes.io/name: perpro
    spec:
      # The Service would add PERPRO_PORT and more, among the variables that are settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # More than the preStop sleep plus `drain`.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise every start opens the private files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: perpro
      containers:
        - name: perpro
          image: registry.example.com/perpro:0.1.0
          ports:
            - { name: http, containerPort: 8400 }
            - { name: admin, containerPort: 8401 }
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 3
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            # Keeps serving until the balancers have heard that this pod is leaving.
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            # A folder, because a subPath mount never sees a change.
            - { name: config, mountPath: /etc/perpro, readOnly: true }
            - { name: secrets, mountPath: /run/secrets/perpro, readOnly: true }
            - { name: state, mountPath: /var/lib/perpro }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: perpro }
        - name: secrets
          secret: { secretName: perpro, defaultMode: 0440 }
        - name: tmp
          emptyDir: { sizeLimit: 256Mi }
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 1Gi }
