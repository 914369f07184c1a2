import { peekClaim } from '../../client/peek-claim.js';
import { type CommonOptions, connect } from '../connect.js';
import { printLines } from '../print.js';
import { checkDraft, readDocument } from '../request-file.js';

export async function issue(file: string, options: CommonOptions & { ttl: string }): Promise<undefined> {
  const { draft, tenant } = checkDraft(await readDocument(file), options);
  const client = await connect({ tenant }, { startIfDown: true });
  await printLines([await client.issueTicket(client.complete(draft), options.ttl)]);
}

export async function revoke(ticket: string, options: CommonOptions): Promise<undefined> {
  const client = await connect({ tenant: options.tenant ?? peekClaim(ticket, 'tenant') });
  await printLines([`Revoked ticket ${(await client.revokeTicket(ticket.trim())).ticketId}.`]);
}
