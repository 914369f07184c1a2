// Cedar denies anything that no rule permits, so permit everything first and then forbid the exceptions.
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

// This pattern catches accidents. It does not stop someone who writes the same command differently.
@reason("it deletes a tree of files")
forbid (principal, action, resource)
when { context has command && context.command like "*rm -rf*" }
unless { context.approved };
