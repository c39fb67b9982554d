apiVersion: v2
name: holdfast
description: A replicated message broker that speaks RocketMQ's protocols
type: application
version: 0.2.0
kubeVersion: ">=1.27.0-0"
