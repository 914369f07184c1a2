// These rules apply in addition to the operator's own.

@reason("its risk is high")
forbid (principal, action, resource)
when { context.risk == "high" }
unless { context.approved };

// A ticket is a bearer credential, so it should not outlive a day.
@reason("a ticket may last at most 24 hours")
forbid (principal, action, resource)
when { context.ttlSeconds > 86400 };
