import { peekClaim } from '../../shared/peek-claim.js';
import { type CommonOptions, connect } from '../connect.js';
import { printLines } from '../print.js';
import { checkDraft, readDocument } from '../request-file.js';

export async function issue(file: string, options: CommonOptions & { ttl: string }): Promise<void> {
  const { draft, tenant } = checkDraft(await readDocument(file), options);
  const client = await connect({ tenant }, { startIfDown: true });
  await printLines([await client.issueTicket(client.complete(draft), options.ttl)]);
}

export async function revoke(ticket: string, options: CommonOptions): Promise<void> {
  const client = await connect({ tenant: options.tenant ?? peekClaim(ticket, 'tenant') });
  const { ticketId, cancelled } = await client.revokeTicket(ticket.trim());
  await printLines([
    `Revoked ticket ${ticketId}.`,
    ...cancelled.map((id) => `Operation ${id} is being cancelled.`),
  ]);
}
