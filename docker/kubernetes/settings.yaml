# The executor reads this as it starts. After an edit: kubectl -n codemode rollout restart deployment/executor
apiVersion: v1
kind: ConfigMap
metadata:
  name: executor
  namespace: codemode
data:
  codemode.yaml: |
    tls_enabled: true
    tls_ca_file: ca.crt
    executor:
      sidecar_host: 0.0.0.0
      sidecar_port: 8001
      tls_cert_file: server.crt
      tls_key_file: server.key
      tls_require_client_auth: true
      max_timeout: 600
