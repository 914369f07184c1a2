# Logs in once. Later browser actions that use the same profile are already logged in.
actionType: browser
actionPayload:
  steps:
    - goto: https://shop.example.com/
    - { fill: "[name=user]", value: buyer }
    - { fill: "[name=password]", secret: shop-password }
    - { click: "role=button[name='Log in']" }
environment:
  profile: shop
  network: { mode: allowlist, allow: [shop] }
expectedEvidence:
  - name: a fresh page greets the buyer
    probe: { actionType: browser, actionPayload: { steps: [{ goto: "https://shop.example.com/" }] } }
    expect: { $.text: { contains: "Hello, buyer" } }
