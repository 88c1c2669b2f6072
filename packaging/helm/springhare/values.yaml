# 1 for a single broker, or 3 for a cluster. A single broker can grow into a cluster, but a cluster cannot shrink to one.
replicas: 1

image:
  # Where you have pushed the image that the Dockerfile builds.
  repository: springhare
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

auth:
  # The first user, who is created only while the volumes are new.
  username: admin
  # The password and the cluster's secret are generated if they are empty, and are kept by later upgrades.
  password: ""
  clusterSecret: ""
  # A Secret of your own with the keys `password` and `cluster-secret`. Use it with tools that run `helm template`,
  # since they would generate other values each time.
  existingSecret: ""

# The threads that run queues and connections. In a cluster, this number can rise but not fall.
shards: 2

# The broker stays within 60 % of the memory limit.
resources:
  requests: { cpu: 500m, memory: 1Gi }
  limits: { memory: 1Gi }

persistence:
  size: 8Gi
  # The default is the Kubernetes cluster's default class.
  storageClass: ""

stream:
  # Opens port 5552 for the stream protocol. Clients are sent on to the pods by their names in the headless service.
  enabled: false

# These open port 1883 for MQTT, 61613 for STOMP, and 15675 and 15674 for the two over WebSocket.
mqtt:
  enabled: false
stomp:
  enabled: false
webMqtt:
  enabled: false
webStomp:
  enabled: false

service:
  # This service has the ports for clients, that for management and the extra ones. The metrics are in the headless one.
  type: ClusterIP
  annotations: {}
  extraPorts: []

# Lines in rabbitmq.conf's format. They override the chart's own.
extraConfig: ""
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Kubernetes' default profile forbids io_uring, so the broker uses epoll under it.
seccompProfile:
  type: RuntimeDefault

clusterDomain: cluster.local
podAnnotations: {}
nodeSelector: {}
tolerations: []
# The default spreads the pods over hosts where that is possible.
affinity: {}
