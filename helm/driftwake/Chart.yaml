apiVersion: v2
name: driftwake
description: A Kafka worker that learns from late labels and says which instances drifted
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.27.0-0"
