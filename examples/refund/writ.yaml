# The operator's configuration. Merge this file into $WRIT_HOME/writ.yaml, then:
#   writ up && writ secret set payments-token
targets:
  payments:
    origin: https://payments.example.com
    headers: { Authorization: "Bearer ${secret:payments-token}" }
    idempotency: { header: Idempotency-Key, windowMs: 86400000 }
    settleMs: 30000
    onlyCapabilities: true # so that nobody can bypass the amount limit below with `http` or `curl`

capabilities:
  refund:
    description: Refunds part or all of a paid order, up to 500.00.
    risk: medium
    key: "{{input.orderId}}" # one refund for each order, whoever asks and however often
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
    # This payment API can only list an order's refunds, so each check uses `find` to pick this operation's refund.
    expectedEvidence:
      - name: the refund is booked
        probe: &list
          actionType: http
          actionPayload: { url: "https://payments.example.com/refunds?order={{input.orderId}}" }
        find: &own { in: "$.body.data[*]", where: { $.reference: "{{operationId}}" } }
        expect: { $.body.state: succeeded, $.body.amountCents: "{{input.amountCents}}" }
        withinMs: 10000
    recovery:
      lookup:
        probe: *list
        find: *own
        absent: { $.body.has_more: false }
      compensation:
        actionType: http
        actionPayload: { method: DELETE, url: "https://payments.example.com/refunds/{{$.body.id}}" }
        expectedEvidence:
          - name: the refund is reversed
            probe: *list
            find: *own
            expect: { $.body.state: reversed }
            withinMs: 10000
