# The first cell. It defines the variable `months` for the second cell.
actionType: code
environment: { id: sales }
actionPayload:
  language: python
  source: |
    import csv
    from decimal import Decimal

    with open("sales.csv") as file:
        months = {row["month"]: Decimal(row["total"]) for row in csv.DictReader(file)}
    len(months)
