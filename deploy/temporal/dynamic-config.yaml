# The same as the local stack's. Untuned, the server adds about 100 ms to every activity.
history.transferProcessorMaxPollRPS:
  - value: 2000
system.enableActivityEagerExecution:
  - value: true
