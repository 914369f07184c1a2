# writ submit request.yaml
actionType: ssh
actionPayload: { target: web-1, command: systemctl --user restart web }
timeoutMs: 60000
expectedEvidence:
  - name: the service is active
    probe: { actionType: ssh, actionPayload: { target: web-1, command: systemctl --user is-active web } }
    expect: { $.exitCode: 0 }
  - name: it answers its health check
    probe: { actionType: http, actionPayload: { url: "https://web-1.example.com/health" } }
    expect: { $.status: 200 }
    withinMs: 30000
