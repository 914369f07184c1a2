#!/bin/sh
# Stands in for Temporal's UI by forwarding each connection to the UI that is built into the development server.
trap exit TERM
nc -ll -p 8080 -e nc "${TEMPORAL_ADDRESS%:*}" 8233 &
wait
