# By the API if that can be reached, else by the browser, else by a person.
actionType: capability
actionPayload: { name: order, input: { size: large } }
