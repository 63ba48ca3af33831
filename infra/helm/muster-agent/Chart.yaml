apiVersion: v2
name: muster-agent
description: Reports one Kubernetes cluster's nodes and tasks to Muster
version: 0.1.0
appVersion: dev
kubeVersion: ">=1.27.0-0"
