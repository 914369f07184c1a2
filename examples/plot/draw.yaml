# The second cell. Writ saves its figure as the artifact plot-1.png.
actionType: code
environment: { id: sales }
actionPayload:
  language: python
  source: |
    import matplotlib.pyplot as plt

    plt.bar(list(months), [float(total) for total in months.values()])
    plt.title("Sales by month")
    max(months, key=months.get)
