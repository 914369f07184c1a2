apiVersion: v2
name: writ
description: Runs an AI agent's ticketed actions inside a hard boundary, never twice, and verifies the result.
type: application
version: 0.1.0
appVersion: 0.1.0
# The `sleep` action of a preStop hook is on by default from 1.30.
kubeVersion: ">=1.30.0-0"
