apiVersion: v2
name: muster
description: Muster's services, on a Kafka and a PostgreSQL that you provide
version: 0.1.0
appVersion: dev
kubeVersion: ">=1.27.0-0"
