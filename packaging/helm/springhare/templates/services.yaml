apiVersion: v1
kind: Service
metadata:
  name: {{ include "springhare.name" . }}
  labels: {{- include "springhare.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "springhare.selector" . | nindent 4 }}
  ports:
    - { name: amqp, port: 5672, targetPort: amqp }
    {{- range include "springhare.optionalPorts" . | fromYamlArray }}
    - { name: {{ .name }}, port: {{ .port }}, targetPort: {{ .name }} }
    {{- end }}
    - { name: management, port: 15672, targetPort: management }
    {{- with .Values.service.extraPorts }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "springhare.headlessService" . }}
  labels: {{- include "springhare.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A node becomes ready only after it has found the others by these names.
  publishNotReadyAddresses: true
  selector: {{- include "springhare.selector" . | nindent 4 }}
  ports:
    - { name: prometheus, port: 15692, targetPort: prometheus }
    - { name: cluster, port: 25672, targetPort: cluster }
