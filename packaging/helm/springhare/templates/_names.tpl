{{/* A StatefulSet's name must leave room for the suffixes that Kubernetes adds. */}}
{{- define "springhare.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- $name | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "springhare.headlessService" -}}
{{ include "springhare.name" . }}-nodes
{{- end }}

{{- define "springhare.secret" -}}
{{ .Values.auth.existingSecret | default (include "springhare.name" .) }}
{{- end }}

{{- define "springhare.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "springhare.labels" -}}
{{ include "springhare.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
