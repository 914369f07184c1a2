# Books a flight, a hotel and a car, or none of them. Start the stand-in service with `node server.js`.
targets:
  travel: { origin: "http://travel.test", connectTo: "127.0.0.1:8099", onlyCapabilities: true }

capabilities:
  book-trip:
    description: Books a flight, a hotel and a car. If one of them fails, the others are cancelled.
    key: "{{input.tripId}}"
    input:
      required: [tripId, city]
      properties:
        tripId: { type: string }
        city: { type: string }
    steps:
      - name: flight
        action:
          actionType: http
          actionPayload: { method: POST, url: "http://travel.test/flights", json: { city: "{{input.city}}" } }
        expectedEvidence:
          - probe:
              &booking {
                actionType: http,
                actionPayload: { url: "http://travel.test/bookings/{{$.body.id}}" },
              }
            expect: { $.body.state: booked }
        recovery: &cancel
          compensation:
            actionType: http
            actionPayload: { method: DELETE, url: "http://travel.test/bookings/{{$.body.id}}" }
            expectedEvidence: [{ probe: *booking, expect: { $.body.state: cancelled } }]

      - name: hotel
        action:
          actionType: http
          actionPayload:
            method: POST
            url: "http://travel.test/hotels"
            json: { city: "{{input.city}}", flight: "{{steps.flight.body.id}}" }
        expectedEvidence: [{ probe: *booking, expect: { $.body.flight: "{{steps.flight.body.id}}" } }]
        recovery: *cancel

      - name: car
        action:
          actionType: http
          actionPayload: { method: POST, url: "http://travel.test/cars", json: { city: "{{input.city}}" } }
        expectedEvidence: [{ probe: *booking, expect: { $.body.state: booked } }]
        recovery: *cancel
