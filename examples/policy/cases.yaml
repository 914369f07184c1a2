# Merge ../refund/writ.yaml into $WRIT_HOME/writ.yaml, then:
#   writ policy test cases.yaml --policy policy.cedar
- name: a small refund
  expect: allow
  request:
    identity: { subject: support-agent, onBehalfOf: customer-9 }
    actionType: capability
    actionPayload: { name: refund, input: { orderId: ord_1, amountCents: 500 } }
- name: a large refund
  expect: approval
  request:
    identity: { subject: support-agent, onBehalfOf: customer-9 }
    actionType: capability
    actionPayload: { name: refund, input: { orderId: ord_1, amountCents: 50000 } }
- name: a refund for nobody
  expect: deny
  request:
    actionType: capability
    actionPayload: { name: refund, input: { orderId: ord_1, amountCents: 500 } }
- name: a refund by curl
  expect: deny
  request:
    identity: { subject: support-agent, onBehalfOf: customer-9 }
    actionType: shell
    actionPayload: { command: "curl -d amountCents=50000 https://payments.example.com/orders/ord_1/refunds" }
    environment: { network: { mode: allowlist, allow: [payments] } }
- name: a destructive command
  expect: approval
  request: { actionType: shell, actionPayload: { argv: [rm, -rf, data] } }
