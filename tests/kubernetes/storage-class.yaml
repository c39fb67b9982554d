apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: by-hand
  annotations: { storageclass.kubernetes.io/is-default-class: "true" }
provisioner: kubernetes.io/no-provisioner
# The scheduler then binds claims itself. If it misses a binding by another, a pod waits for five minutes.
volumeBindingMode: WaitForFirstConsumer
