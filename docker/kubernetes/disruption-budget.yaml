apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: executor
  namespace: codemode
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: codemode-executor
