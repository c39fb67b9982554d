# Where clients start. RocketMQ clients then go to the pods that a route names.
apiVersion: v1
kind: Service
metadata:
  {{- include "holdfast.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    {{- include "holdfast.nodeLabels" . | nindent 4 }}
  ports:
    - { name: client, port: 9876, targetPort: client, appProtocol: tcp }
---
# Gives each pod its name.
apiVersion: v1
kind: Service
metadata:
  {{- include "holdfast.metadata" (list . "-nodes") | nindent 2 }}
    app.kubernetes.io/component: node
spec:
  clusterIP: None
  # Pods must find each other in order to become ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "holdfast.nodeLabels" . | nindent 4 }}
  ports:
    - { name: client, port: 9876, targetPort: client, appProtocol: tcp }
    - { name: peer, port: 9877, targetPort: peer, appProtocol: tcp }
