apiVersion: v2
name: sandmoat
description: Throwaway sandboxes for AI agents, each with an attested identity and one guarded door to the outside
type: application
version: 0.2.0
appVersion: 0.2.0
# Limits change in place, which Pods can do from 1.33 on.
kubeVersion: ">=1.33.0-0"
