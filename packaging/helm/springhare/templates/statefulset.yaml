apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "springhare.name" . }}
  labels: {{- include "springhare.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "springhare.headlessService" . }}
  # No node is ready before the others run, so they must all start at once.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "springhare.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "springhare.labels" . | nindent 8 }}
      annotations:
        # A change of the settings restarts the pods, one at a time.
        checksum/config: {{ include (print .Template.BasePath "/configmap.yaml") . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      # The variables for a service named rabbitmq-something could be mistaken for settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "springhare.selector" . | nindent 20 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {{- toYaml .Values.seccompProfile | nindent 10 }}
      containers:
        - name: springhare
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources: {{- toYaml .Values.resources | nindent 12 }}
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: RABBITMQ_NODENAME
              value: rabbit@$(POD_NAME).{{ include "springhare.headlessService" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
            - name: RABBITMQ_DEFAULT_USER
              value: {{ .Values.auth.username | quote }}
            - name: RABBITMQ_DEFAULT_PASS_FILE
              value: /etc/rabbitmq-secrets/password
            - name: RABBITMQ_ERLANG_COOKIE_FILE
              value: /etc/rabbitmq-secrets/cluster-secret
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: amqp, containerPort: 5672 }
            {{- range include "springhare.optionalPorts" . | fromYamlArray }}
            - { name: {{ .name }}, containerPort: {{ .port }} }
            {{- end }}
            - { name: management, containerPort: 15672 }
            - { name: prometheus, containerPort: 15692 }
            - { name: cluster, containerPort: 25672 }
          # A node may take an hour to recover its data or to find its peers.
          startupProbe:
            exec: { command: [rabbitmq-diagnostics, --quiet, ping] }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 720
          # A node without a majority passes this probe, since a restart would not help it.
          livenessProbe:
            exec: { command: [rabbitmq-diagnostics, --quiet, ping] }
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 4
          readinessProbe:
            exec: { command: [rabbitmq-diagnostics, --quiet, check_running] }
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if gt (int .Values.replicas) 1 }}
          lifecycle:
            preStop:
              exec:
                command:
                  - sh
                  - -c
                  - rabbitmq-upgrade await_online_quorum_plus_one --timeout 60 && rabbitmq-upgrade drain --timeout 20
          {{- end }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/rabbitmq }
            - { name: config, mountPath: /etc/rabbitmq/conf.d, readOnly: true }
            - { name: secrets, mountPath: /etc/rabbitmq-secrets, readOnly: true }
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: { name: {{ include "springhare.name" . }} }
        - name: secrets
          # The mode 288 is 0440 in octal.
          secret: { secretName: {{ include "springhare.secret" . | quote }}, defaultMode: 288 }
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.persistence.size | quote }} }
