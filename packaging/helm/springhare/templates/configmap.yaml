apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "springhare.name" . }}
  labels: {{- include "springhare.labels" . | nindent 4 }}
data:
  10-chart.conf: |
    cluster_name = {{ include "springhare.name" . }}
    shards = {{ .Values.shards }}
    {{- range include "springhare.optionalPorts" . | fromYamlArray }}
    {{ .key }} = {{ .port }}
    {{- end }}
    {{- if gt (int .Values.replicas) 1 }}
    cluster_formation.peer_discovery_backend = k8s
    cluster_formation.target_cluster_size_hint = {{ .Values.replicas }}
    {{- end }}
  20-extra.conf: {{ .Values.extraConfig | quote }}
