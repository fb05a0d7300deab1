# The 0 has `kubectl apply -f` make this first.
apiVersion: v1
kind: Namespace
metadata:
  name: codemode
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
