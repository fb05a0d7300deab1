# The chat service of examples/chat, beside the executor's manifests. Its replicas share a PostgreSQL store, so any of
# them can take a conversation's next step. Put your image's name below, and make its Secret:
#
#   kubectl -n codemode create secret generic chat --from-literal=api-key="$CODEMODE_API_KEY" \
#     --from-literal=store-url=postgresql://user:password@host/database \
#     --from-literal=continuation-secret="$(openssl rand -hex 32)" \
#     --from-file=.codemode/tls/ca.crt --from-file=.codemode/tls/client.crt --from-file=.codemode/tls/client.key
#
# The executor's pods mount nothing of it, and their NetworkPolicy allows no connection out.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
  namespace: codemode
spec:
  replicas: 3
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat, codemode-client: "true"}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 90  # Above a step's timeout, so that a deploy cuts none off.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10002
        fsGroup: 10002
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: chat
          image: registry.example.com/chat:1
          command: [uvicorn, "service:app", --host, 0.0.0.0]
          ports:
            - containerPort: 8000
          env:
            - name: CODEMODE_STORE_URL
              valueFrom: {secretKeyRef: {name: chat, key: store-url}}
            - name: CODEMODE_CONTINUATION_SECRET
              valueFrom: {secretKeyRef: {name: chat, key: continuation-secret}}
            - name: CODEMODE_EXECUTOR_API_KEY
              valueFrom: {secretKeyRef: {name: chat, key: api-key}}
            - {name: CODEMODE_EXECUTOR_URL, value: "https://executor.codemode.svc:8001"}
            - {name: CODEMODE_REQUIRE_REMOTE, value: "true"}
            - {name: CODEMODE_TLS_CA_FILE, value: /etc/codemode/ca.crt}
            - {name: CODEMODE_TLS_CLIENT_CERT_FILE, value: /etc/codemode/client.crt}
            - {name: CODEMODE_TLS_CLIENT_KEY_FILE, value: /etc/codemode/client.key}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: certificates, mountPath: /etc/codemode, readOnly: true}
      volumes:
        - name: certificates
          secret:
            secretName: chat
            defaultMode: 0440
            items:
              - {key: ca.crt, path: ca.crt}
              - {key: client.crt, path: client.crt}
              - {key: client.key, path: client.key}
