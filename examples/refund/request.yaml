# The agent's request. Send it with: writ submit request.yaml
operationId: refund-ord_1042
actionType: capability
actionPayload:
  name: refund
  input: { orderId: ord_1042, amountCents: 1250 }
