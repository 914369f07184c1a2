// What no rule permits is denied. To only forbid, permit everything first.
permit (principal, action, resource);

@reason("a refund over 100.00 needs a person")
forbid (principal, action == Action::"capability", resource)
when { context.capability == "refund" && context.input.amountCents > 10000 }
unless { context.approved };

@reason("payments are made only through their capabilities")
forbid (principal, action, resource == Target::"payments")
when { context.writes }
unless { context has capability };

@reason("a refund is always for a customer")
forbid (principal, action, resource == Target::"payments")
when { context.writes }
unless { context has onBehalfOf };

// A pattern catches a slip. It does not stop someone who spells the command another way.
@reason("it deletes a tree of files")
forbid (principal, action, resource)
when { context has command && context.command like "*rm -rf*" }
unless { context.approved };
