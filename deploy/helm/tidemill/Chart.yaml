apiVersion: v2
name: tidemill
description: A service that learns from live IoT streams while it answers, as one instance or as workers on NATS
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [iot, mqtt, forecasting, online-learning]
