# The operator's configuration. Merge this file into $WRIT_HOME/writ.yaml, then:
#   writ up && writ secret set shop-password
targets:
  shop:
    origin: https://shop.example.com
    logins: [shop-password] # the browser may fill this secret into this site's password fields only
  shop-api:
    origin: https://api.shop.example.com

capabilities:
  order:
    description: Orders a box of pears.
    input:
      properties: { size: { enum: [small, large], default: small } }
    routes:
      - name: api
        action:
          actionType: http
          actionPayload:
            method: POST
            url: https://api.shop.example.com/orders
            json: { ref: "{{operationId}}", size: "{{input.size}}" }
      - name: browser
        environment: { profile: shop, network: { mode: allowlist, allow: [shop] } }
        action:
          actionType: browser
          actionPayload:
            steps:
              - goto: https://shop.example.com/
              - { fill: "[name=ref]", value: "{{operationId}}", timeoutMs: 3000 }
              - { select: "[name=size]", value: "{{input.size}}" }
              - { click: "#buy", require: { text: Order, origin: "https://shop.example.com" } }
      - name: by-hand
        action:
          actionType: person
          actionPayload:
            { instructions: "Phone the shop for a {{input.size}} box, under the reference {{operationId}}." }
    expectedEvidence:
      - name: the shop has the order
        probe:
          actionType: http
          actionPayload: { url: "https://shop.example.com/api/orders/{{operationId}}" }
        expect: { $.status: 200, $.body.size: "{{input.size}}" }
