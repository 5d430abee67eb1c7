apiVersion: v2
name: a2a-gateway
description: A reverse proxy for A2A (Agent2Agent) agents
type: application
version: 0.1.0
appVersion: 0.1.0
