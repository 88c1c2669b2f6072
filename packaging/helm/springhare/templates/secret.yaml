{{- if not .Values.auth.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "springhare.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "springhare.name" . }}
  labels: {{- include "springhare.labels" . | nindent 4 }}
  annotations:
    # The volumes outlive the release, and their user still has this password.
    helm.sh/resource-policy: keep
data:
  password: {{ .Values.auth.password | b64enc | default (get $kept "password") | default (randAlphaNum 32 | b64enc) | quote }}
  cluster-secret: {{ .Values.auth.clusterSecret | b64enc | default (get $kept "cluster-secret") | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
