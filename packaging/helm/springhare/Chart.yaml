apiVersion: v2
name: springhare
description: A message broker that takes RabbitMQ's place, as one node or a cluster of three
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
