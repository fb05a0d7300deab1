# It needs a Secret, from the folder where `codemode init` ran:
#
#   kubectl -n codemode create secret generic executor --from-literal=api-key="$CODEMODE_API_KEY" \
#     --from-file=.codemode/tls/ca.crt --from-file=.codemode/tls/server.crt --from-file=.codemode/tls/server.key
apiVersion: apps/v1
kind: Deployment
metadata:
  name: executor
  namespace: codemode
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels:
      app.kubernetes.io/name: codemode-executor
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: codemode-executor
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pod's pause process then reaps orphans, as Docker's init does.
      shareProcessNamespace: true
      # Longer than max_timeout, so that running scripts finish.
      terminationGracePeriodSeconds: 610
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: codemode-executor
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: executor
          # Replace this with the name that you pushed the image under.
          image: codemode-executor
          imagePullPolicy: IfNotPresent
          ports:
            - {name: grpc, containerPort: 8001}
          env:
            - name: CODEMODE_API_KEY
              valueFrom:
                secretKeyRef: {name: executor, key: api-key}
            - name: CODEMODE_PREVIOUS_API_KEY
              valueFrom:
                secretKeyRef: {name: executor, key: previous-api-key, optional: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            # The memory limit is shared by all scripts. Near it, the executor holds new ones back.
            requests: {cpu: "1", memory: 2Gi, ephemeral-storage: 3Gi}
            limits: {cpu: "2", memory: 8Gi}
          # The kubelet's own gRPC probe can't speak TLS.
          startupProbe:
            exec: {command: [python, -m, executor_sidecar.container.probe]}
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 60
          readinessProbe:
            exec: {command: [python, -m, executor_sidecar.container.probe]}
            periodSeconds: 5
            timeoutSeconds: 10
          livenessProbe:
            exec: {command: [python, -m, executor_sidecar.container.probe]}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 4
          volumeMounts:
            - {name: settings, mountPath: /etc/codemode, readOnly: true}
            - {name: runs, mountPath: /tmp}
            - {name: libraries, mountPath: /var/cache/codemode}
      volumes:
        - name: settings
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: executor}
              - secret:
                  name: executor
                  items:
                    - {key: ca.crt, path: ca.crt}
                    - {key: server.crt, path: server.crt}
                    - {key: server.key, path: server.key}
        - name: runs
          emptyDir: {medium: Memory, sizeLimit: 1536Mi}
        # Above max_library_cache_bytes, since a pod that passes this is evicted.
        - name: libraries
          emptyDir: {sizeLimit: 3Gi}
