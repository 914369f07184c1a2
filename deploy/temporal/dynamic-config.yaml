# The local stack uses the same settings. Without them, Temporal adds about 100 ms to every activity.
history.transferProcessorMaxPollRPS:
  - value: 2000
system.enableActivityEagerExecution:
  - value: true
