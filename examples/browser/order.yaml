# Orders through the API if it is reachable, then falls back to the browser, and finally asks a person.
actionType: capability
actionPayload: { name: order, input: { size: large } }
