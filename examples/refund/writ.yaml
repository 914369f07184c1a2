# The operator's side. Merge it into $WRIT_HOME/writ.yaml, then:
#   writ up && writ secret set payments-token
targets:
  payments:
    origin: https://payments.example.com
    headers: { Authorization: "Bearer ${secret:payments-token}" }
    idempotency: { header: Idempotency-Key, windowMs: 86400000 }
    settleMs: 30000

capabilities:
  refund:
    description: Refunds part or all of a paid order, up to 500.00.
    risk: medium
    input:
      required: [orderId, amountCents]
      properties:
        orderId: { type: string, pattern: "^ord_[0-9a-z]+$" }
        amountCents: { type: integer, minimum: 1, maximum: 50000 }
        reason: { type: string, maxLength: 200, default: requested by the customer }
    preconditions:
      - name: the order has that much left to refund
        probe:
          actionType: http
          actionPayload: { url: "https://payments.example.com/orders/{{input.orderId}}" }
        expect: { $.body.refundableCents: { gte: "{{input.amountCents}}" } }
    action:
      actionType: http
      actionPayload:
        method: POST
        url: "https://payments.example.com/orders/{{input.orderId}}/refunds"
        json:
          { amountCents: "{{input.amountCents}}", reason: "{{input.reason}}", reference: "{{operationId}}" }
    expectedEvidence:
      - name: the refund is booked
        probe:
          actionType: http
          actionPayload: { url: "https://payments.example.com/refunds/{{$.body.id}}" }
        expect: { $.body.state: succeeded, $.body.amountCents: "{{input.amountCents}}" }
        withinMs: 10000
    recovery:
      lookup:
        probe:
          actionType: http
          actionPayload: { url: "https://payments.example.com/refunds/by-reference/{{operationId}}" }
        expect: { $.status: 200 }
        absent: { $.status: 404 }
      compensation:
        actionType: http
        actionPayload: { method: DELETE, url: "https://payments.example.com/refunds/{{$.body.id}}" }
