# writ env create environment.yaml && writ env forward site 8000
actionType: environment
actionPayload: { op: create }
environment:
  id: site
  idleSeconds: 900
  workspace:
    files:
      { public/index.html: "<h1>Hello</h1>\n", checks/page.sh: "curl -sf localhost:8000 | grep -q '<h1>'\n" }
    readOnly: [checks]
  start: python3 -m http.server --directory public 8000
  readiness:
    - name: the page is served
      probe: { actionType: http, actionPayload: { url: "http://localhost:8000/" } }
      expect: { $.status: 200 }
