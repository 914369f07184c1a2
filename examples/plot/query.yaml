actionType: sql
actionPayload:
  target: warehouse
  query: SELECT to_char(placed_on, 'YYYY-MM') AS month, sum(total) AS total FROM orders GROUP BY 1 ORDER BY 1
  format: csv
