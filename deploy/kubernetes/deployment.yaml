apiVersion: apps/v1
kind: Deployment
metadata:
  name: fuseline
  labels:
    app.kubernetes.io/name: fuseline
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: fuseline
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fuseline
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8801"
    spec:
      # Longer than `drain`. No preStop hook is needed: `drain_notice` is that pause.
      terminationGracePeriodSeconds: 135
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: fuseline
      containers:
        - name: fuseline
          image: fuseline
          ports:
            - name: agents
              containerPort: 8800
            - name: admin
              containerPort: 8801
          # Fails while draining, and while the store is down.
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 2
            failureThreshold: 2
          # Does neither: a restart would lose the settlements that wait for the store.
          livenessProbe:
            httpGet:
              path: /healthz
              port: admin
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: 500m
              memory: 1Gi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # Whole volumes, because the kubelet never updates a subPath mount.
          volumeMounts:
            - name: config
              mountPath: /etc/fuseline
              readOnly: true
            - name: secrets
              mountPath: /run/secrets/fuseline
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: fuseline
        - name: secrets
          secret:
            secretName: fuseline
            defaultMode: 0440
