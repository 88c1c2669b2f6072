{{/* The listeners that the values have enabled, each with its port's name and its key in rabbitmq.conf. */}}
{{- define "springhare.optionalPorts" -}}
{{- if .Values.stream.enabled }}
- { name: stream, port: 5552, key: stream.listeners.tcp.default }
{{- end }}
{{- if .Values.mqtt.enabled }}
- { name: mqtt, port: 1883, key: mqtt.listeners.tcp.default }
{{- end }}
{{- if .Values.stomp.enabled }}
- { name: stomp, port: 61613, key: stomp.listeners.tcp.default }
{{- end }}
{{- if .Values.webMqtt.enabled }}
- { name: web-mqtt, port: 15675, key: web_mqtt.tcp.port }
{{- end }}
{{- if .Values.webStomp.enabled }}
- { name: web-stomp, port: 15674, key: web_stomp.tcp.port }
{{- end }}
{{- end }}
