// Sandboxed work that reaches nothing risky needs no approval.
permit (principal, action, resource)
when { ["low", "medium"].contains(context.risk) };

@reason("it reaches a target whose risk is high, and that needs an approval")
forbid (principal, action, resource)
when { context.risk == "high" };

// A ticket is a bearer credential, so it should not outlive a day.
@reason("a ticket may last at most 24 hours")
forbid (principal, action, resource)
when { context.ttlSeconds > 86400 };
