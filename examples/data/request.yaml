# writ artifact get "$(writ submit request.yaml | jq -r .result.uri)" > orders.csv
actionType: sql
actionPayload:
  target: warehouse
  query: SELECT id, customer, total FROM orders WHERE placed_on < $1 ORDER BY id
  params: ["2026-01-01"]
  format: csv
expectedEvidence:
  - name: the export has as many rows as the table
    probe:
      actionType: sql
      actionPayload:
        target: warehouse
        query: SELECT count(*) FROM orders WHERE placed_on < $1
        params: ["2026-01-01"]
    expect: { "$.rows[0].count": "{{$.rowCount}}" }
