permit (principal, action, resource);

@reason("interns are supervised")
forbid (principal == Subject::"intern", action, resource)
unless { context.approved };
