# Venice has no cars, so the hotel and the flight are cancelled again. Try Lisbon next.
actionType: capability
actionPayload:
  name: book-trip
  input: { tripId: trip-1, city: Venice }
